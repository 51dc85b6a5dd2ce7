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
