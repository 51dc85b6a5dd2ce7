// RUN: xdsl-opt %s -p canonicalize | filecheck %s

// CHECK-LABEL: graph.func @identity
// CHECK-NEXT:    graph.return %x
graph.func @identity(%x: !graph.tensor<f32[N]>) {
  %y = graph.apply "multiply"(%x) {b = 1} : !graph.tensor<f32[N]>
  graph.return %y
}

// CHECK-LABEL: graph.func @reshapes
// CHECK-NEXT:    %[[Y:.*]] = graph.apply "reshape"(%x) {shape = [1, 2, 3]}
// CHECK-NEXT:    graph.return %[[Y]]
graph.func @reshapes(%x: !graph.tensor<f32[6]>) {
  %a = graph.apply "reshape"(%x) {shape = [2, 3]} : !graph.tensor<f32[2, 3]>
  %b = graph.apply "expand_dims"(%a) {axis = 0} : !graph.tensor<f32[1, 2, 3]>
  graph.return %b
}

// CHECK-LABEL: graph.func @transposes
// CHECK-NEXT:    %[[Y:.*]] = graph.apply "transpose"(%x) {axes = [2, 0, 1]}
// CHECK-NEXT:    graph.return %[[Y]]
graph.func @transposes(%x: !graph.tensor<f32[2, 3, 4]>) {
  %a = graph.apply "transpose"(%x) {axes = [0, 2, 1]} : !graph.tensor<f32[2, 4, 3]>
  %b = graph.apply "transpose"(%a) {axes = [1, 0, 2]} : !graph.tensor<f32[4, 2, 3]>
  graph.return %b
}

// CHECK-LABEL: graph.func @copies
// CHECK-NEXT:    %[[T:.*]] = graph.compute
// CHECK-NEXT:      loop.load %x[#j, #i]
// CHECK-NOT:     graph.compute
// CHECK:         graph.return %[[T]]
graph.func @copies(%x: !graph.tensor<f32[N, N]>) {
  %same = graph.compute [#i, #j] : !graph.tensor<f32[N, N]> {
    %v = loop.load %x[#i, #j] : f32
    loop.yield %v : f32
  }
  %turned = graph.compute [#i, #j] : !graph.tensor<f32[N, N]> {
    %v = loop.load %same[#j, #i] : f32
    loop.yield %v : f32
  }
  graph.return %turned
}
