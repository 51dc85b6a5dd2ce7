// RUN: lamina-opt %s -p graph-expand,graph-fuse,graph-pad | filecheck %s

// CHECK-LABEL: @few_channels
// CHECK: [[PADDED:%.*]] = graph.compute {{.*}}f32[N, 3, 10, 10]
// CHECK: loop.load %x{{.*}} if
// CHECK: loop.reduce
// CHECK-NEXT: loop.load [[PADDED]][#i0, #k2, #i2 + #k0, #i3 + #k1] : f32
graph.func @few_channels(%x: !graph.tensor<f32[N, 3, 8, 8]>, %w: !graph.tensor<f32[16, 3, 3, 3]>) {
  %y = graph.apply "conv"(%x, %w) {padding = 1} : !graph.tensor<f32[N, 16, 8, 8]>
  graph.return %y
}

// CHECK-LABEL: @many_channels
// CHECK: graph.compute
// CHECK-NOT: graph.compute
graph.func @many_channels(%x: !graph.tensor<f32[N, 32, 8, 8]>, %w: !graph.tensor<f32[16, 32, 3, 3]>) {
  %y = graph.apply "conv"(%x, %w) {padding = 1} : !graph.tensor<f32[N, 16, 8, 8]>
  graph.return %y
}
