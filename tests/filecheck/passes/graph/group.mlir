// RUN: lamina-opt %s -p graph-expand,graph-fuse,graph-group | filecheck %s

// CHECK-LABEL: @a_softmax_and_what_feeds_it
// CHECK-NEXT: graph.group
// CHECK-NOT: graph.group
graph.func @a_softmax_and_what_feeds_it(%x: !graph.tensor<f32[M, N]>) {
  %s = graph.apply "tanh"(%x) : !graph.tensor<f32[M, N]>
  %y = graph.apply "softmax"(%s) : !graph.tensor<f32[M, N]>
  graph.return %y
}

// CHECK-LABEL: @a_read_of_other_rows
// CHECK: graph.group
// CHECK: graph.group
graph.func @a_read_of_other_rows(%x: !graph.tensor<f32[8, 8]>) {
  %s = graph.apply "sum"(%x) {axis = 1, keepdims = true} : !graph.tensor<f32[8, 1]>
  %r = graph.apply "flip"(%s) : !graph.tensor<f32[8, 1]>
  %y = graph.apply "add"(%x, %r) : !graph.tensor<f32[8, 8]>
  graph.return %y
}

// CHECK-LABEL: @attention_keeps_its_scores_inside
// CHECK-NEXT: graph.group
// CHECK-NOT: graph.group
graph.func @attention_keeps_its_scores_inside(%q: !graph.tensor<f32[H, N, 64]>, %k: !graph.tensor<f32[H, 64, N]>, %v: !graph.tensor<f32[H, N, 64]>) {
  %s = graph.apply "matmul"(%q, %k) : !graph.tensor<f32[H, N, N]>
  %p = graph.apply "softmax"(%s) : !graph.tensor<f32[H, N, N]>
  %y = graph.apply "matmul"(%p, %v) : !graph.tensor<f32[H, N, 64]>
  graph.return %y
}

// CHECK-LABEL: @a_product_that_widens_its_rows_is_a_kernel_of_its_own
// CHECK-COUNT-3: graph.group
graph.func @a_product_that_widens_its_rows_is_a_kernel_of_its_own(%x: !graph.tensor<f32[N, 64]>, %a: !graph.tensor<f32[64, 256]>, %b: !graph.tensor<f32[256, 4096]>) {
  %s = graph.apply "matmul"(%x, %a) : !graph.tensor<f32[N, 256]>
  %p = graph.apply "softmax"(%s) : !graph.tensor<f32[N, 256]>
  %y = graph.apply "matmul"(%p, %b) : !graph.tensor<f32[N, 4096]>
  graph.return %y
}

// CHECK-LABEL: @the_rows_of_a_flat_tensor_are_no_windows
// CHECK-NEXT: graph.group
// CHECK-NOT: graph.group
graph.func @the_rows_of_a_flat_tensor_are_no_windows(%x: !graph.tensor<f32[1024]>) {
  %r = graph.apply "reshape"(%x) {shape = [8, 128]} : !graph.tensor<f32[8, 128]>
  %y = graph.apply "softmax"(%r) : !graph.tensor<f32[8, 128]>
  graph.return %y
}
