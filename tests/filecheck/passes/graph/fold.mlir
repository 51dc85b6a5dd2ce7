// RUN: lamina-opt %s -p graph-fold | filecheck %s

// CHECK-LABEL: @folds
// CHECK-NEXT: graph.constant i32[] [25]
// CHECK-NEXT: graph.return
graph.func @folds() {
  %c = graph.constant i32[2] [3, 4]
  %dot = graph.apply "matmul"(%c, %c) : !graph.tensor<i32[]>
  graph.return %dot
}

// CHECK-LABEL: @a_large_broadcast_stays_a_view
// CHECK: graph.compute
graph.func @a_large_broadcast_stays_a_view() {
  %c = graph.constant f32[2] [1.0, 2.0]
  %wide = graph.apply "broadcast_to"(%c) {shape = [100000, 2]} : !graph.tensor<f32[100000, 2]>
  graph.return %wide
}
