// RUN: lamina-opt %s -p 'graph-expand,graph-fuse,graph-layout,graph-group,loop-bufferize,loop-split-concatenations' | filecheck %s

// A temporary moves into the result, and an argument is copied there.
// CHECK-LABEL: @in_place
// CHECK-NOT: loop.alloc
// CHECK: [[FIRST:%.*]] = loop.view
// CHECK: loop.compute [[FIRST]]
// CHECK: math.exp
// CHECK: [[SECOND:%.*]] = loop.view {{.*}} offset 64
// CHECK: loop.compute [[SECOND]]
// CHECK-NOT: loop.select
graph.func @in_place(%x: !graph.tensor<f32[N, 64]>) {
  %y = graph.apply "exp"(%x) : !graph.tensor<f32[N, 64]>
  %z = graph.apply "concatenate"(%y, %x) {axis = 1} : !graph.tensor<f32[N, 128]>
  graph.return %z
}

// CHECK-LABEL: @too_small
// CHECK: loop.select
graph.func @too_small(%x: !graph.tensor<f32[8]>) {
  %z = graph.apply "concatenate"(%x, %x) : !graph.tensor<f32[16]>
  graph.return %z
}
