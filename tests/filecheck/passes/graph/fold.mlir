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

// CHECK-LABEL: @step
// CHECK-SAME: (%{{\w+}}: !graph.tensor<f32[2]>)
// CHECK-NEXT: graph.constant f32[2] [-1.0, -2.0]
graph.func @step(%h: !graph.tensor<f32[2]>, %w: !graph.tensor<f32[2]>) attributes {private} {
  %minus = graph.apply "negative"(%w) : !graph.tensor<f32[2]>
  %next = graph.apply "multiply"(%h, %minus) : !graph.tensor<f32[2]>
  graph.return %next
}

// CHECK-LABEL: @a_constant_moves_into_a_body_unless_it_is_state
// CHECK-NEXT: %[[C:.*]] = graph.constant
// CHECK-NEXT: carrying 1 (%[[C]])
graph.func @a_constant_moves_into_a_body_unless_it_is_state() {
  %c = graph.constant f32[2] [1.0, 2.0]
  %last = graph.loop [#t < 3] carrying 1 (%c, %c) : !graph.tensor<f32[2]> {
  ^bb0(%h: !graph.tensor<f32[2]>, %w: !graph.tensor<f32[2]>):
    %next = graph.call @step(%h, %w) : !graph.tensor<f32[2]>
    graph.return %next
  }
  graph.return %last
}
