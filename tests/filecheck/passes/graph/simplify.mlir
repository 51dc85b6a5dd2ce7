// RUN: lamina-opt %s -p graph-simplify | filecheck %s

// CHECK-LABEL: @transposes_cancel
// CHECK-NEXT: graph.return %x
graph.func @transposes_cancel(%x: !graph.tensor<f32[M, N]>) {
  %a = graph.apply "transpose"(%x) : !graph.tensor<f32[N, M]>
  %b = graph.apply "transpose"(%a) {axes = [1, 0]} : !graph.tensor<f32[M, N]>
  graph.return %b
}

// CHECK-LABEL: @reshapes_compose
// CHECK-NEXT: graph.apply "reshape"(%x) {shape = [1, 6]}
// CHECK-NEXT: graph.return
graph.func @reshapes_compose(%x: !graph.tensor<f32[2, 3]>) {
  %a = graph.apply "reshape"(%x) {shape = [6]} : !graph.tensor<f32[6]>
  %b = graph.apply "expand_dims"(%a) {axis = 0} : !graph.tensor<f32[1, 6]>
  graph.return %b
}

// Adding zero stays, since it turns -0.0 into 0.0.
// CHECK-LABEL: @neutral_repeated_and_unused
// CHECK-NEXT: %b = graph.apply "add"(%x) {b = 0}
// CHECK-NEXT: graph.return %b, %b
graph.func @neutral_repeated_and_unused(%x: !graph.tensor<f32[N]>) {
  %a = graph.apply "multiply"(%x) {b = 1} : !graph.tensor<f32[N]>
  %b = graph.apply "add"(%a) {b = 0} : !graph.tensor<f32[N]>
  %c = graph.apply "add"(%x) {b = 0} : !graph.tensor<f32[N]>
  %d = graph.apply "exp"(%x) : !graph.tensor<f32[N]>
  graph.return %b, %c
}
