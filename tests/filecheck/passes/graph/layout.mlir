// RUN: lamina-opt %s -p graph-expand,graph-fuse,graph-layout | filecheck %s

// The convolution writes channels last, the pool follows, and the result stays row-major.
// CHECK: graph.compute {{.*}}<f32[N, 16, 8], order [0, 2, 1]>
// CHECK: graph.compute {{.*}}<f32[N, 16, 4], order [0, 2, 1]>
// CHECK: graph.compute {{.*}}<f32[N, 16, 2]>
graph.func @main(%x: !graph.tensor<f32[N, 1, 9]>) {
  %w = graph.constant f32[16, 1, 2] [0.5]
  %a = graph.apply "conv"(%x, %w) : !graph.tensor<f32[N, 16, 8]>
  %b = graph.apply "max_pool"(%a) {kernel_size = 2} : !graph.tensor<f32[N, 16, 4]>
  %c = graph.apply "max_pool"(%b) {kernel_size = 2} : !graph.tensor<f32[N, 16, 2]>
  graph.return %c
}
