// RUN: lamina-opt %s -p '%avx2,graph-expand,graph-fuse,graph-layout,graph-group,loop-bufferize,loop-winograd' | filecheck %s

// CHECK-LABEL: @with_the_plain_form_behind_a_scan
// CHECK: loop.branch
// CHECK: loop.reduce addf
// CHECK: } else {
// CHECK: loop.constant f32[6, 6, 32, 32]
graph.func @with_the_plain_form_behind_a_scan(%pixels: !graph.tensor<f32[N, 16, 16, 32]>) {
  %w = graph.constant f32[32, 32, 3, 3] [0.3]
  %x = graph.apply "transpose"(%pixels) {axes = [0, 3, 1, 2]} : !graph.tensor<f32[N, 32, 16, 16]>
  %y = graph.apply "conv"(%x, %w) {padding = 1} : !graph.tensor<f32[N, 32, 16, 16]>
  %z = graph.apply "transpose"(%y) {axes = [0, 2, 3, 1]} : !graph.tensor<f32[N, 16, 16, 32]>
  graph.return %z
}

// CHECK-LABEL: @a_stride
// CHECK-NOT: loop.branch
graph.func @a_stride(%pixels: !graph.tensor<f32[N, 32, 32, 32]>) {
  %w = graph.constant f32[32, 32, 3, 3] [0.3]
  %x = graph.apply "transpose"(%pixels) {axes = [0, 3, 1, 2]} : !graph.tensor<f32[N, 32, 32, 32]>
  %y = graph.apply "conv"(%x, %w) {padding = 1, stride = 2} : !graph.tensor<f32[N, 32, 16, 16]>
  %z = graph.apply "transpose"(%y) {axes = [0, 2, 3, 1]} : !graph.tensor<f32[N, 16, 16, 32]>
  graph.return %z
}

// CHECK-LABEL: @a_weight_that_is_not_constant
// CHECK-NOT: loop.branch
graph.func @a_weight_that_is_not_constant(%pixels: !graph.tensor<f32[N, 16, 16, 32]>, %w: !graph.tensor<f32[32, 32, 3, 3]>) {
  %x = graph.apply "transpose"(%pixels) {axes = [0, 3, 1, 2]} : !graph.tensor<f32[N, 32, 16, 16]>
  %y = graph.apply "conv"(%x, %w) {padding = 1} : !graph.tensor<f32[N, 32, 16, 16]>
  %z = graph.apply "transpose"(%y) {axes = [0, 2, 3, 1]} : !graph.tensor<f32[N, 16, 16, 32]>
  graph.return %z
}
