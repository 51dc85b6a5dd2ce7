// RUN: lamina-opt %s -p 'graph-expand,graph-fuse,graph-transpose-ends,graph-layout' | filecheck %s

// CHECK-LABEL: @both_ends
// CHECK: [[IMAGE:%.*]] = graph.compute {{.*}} order [0, 2, 3, 1]>
// CHECK: [[SUMS:%.*]] = graph.compute {{.*}} order [0, 2, 3, 1]>
// CHECK: loop.load [[IMAGE]]
// CHECK: graph.compute {{.*}} : !graph.tensor<f32[N, 16, 6, 6]>
// CHECK-NEXT: loop.load [[SUMS]]
graph.func @both_ends(%x: !graph.tensor<f32[N, 16, 8, 8]>) {
  %w = graph.constant f32[16, 16, 3, 3] [0.3]
  %y = graph.apply "conv"(%x, %w) : !graph.tensor<f32[N, 16, 6, 6]>
  graph.return %y
}

// CHECK-LABEL: @few_channels
// CHECK-NOT: order
graph.func @few_channels(%x: !graph.tensor<f32[N, 3, 8, 8]>) {
  %w = graph.constant f32[4, 3, 3, 3] [0.3]
  %y = graph.apply "conv"(%x, %w) : !graph.tensor<f32[N, 4, 6, 6]>
  graph.return %y
}
