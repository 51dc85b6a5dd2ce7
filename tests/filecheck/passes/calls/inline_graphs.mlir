// RUN: lamina-opt %s -p graph-inline | filecheck %s

// CHECK-NOT: @callee
graph.func @callee(%x: !graph.tensor<f32[N]>) requires [N <= 9] attributes {private} {
  %y = graph.apply "exp"(%x) : !graph.tensor<f32[N]>
  graph.return %y
}

// CHECK: graph.func @main[M]{{.*}} requires [2 * M <= 9
// CHECK-NEXT: graph.apply "exp"(%a) : !graph.tensor<f32[2 * M]>
graph.func @main(%a: !graph.tensor<f32[2 * M]>) {
  %b = graph.call @callee[2 * M](%a) : !graph.tensor<f32[2 * M]>
  graph.return %b
}
