// RUN: %opt %s -p graph-expand,graph-fuse,graph-group,loop-bufferize | filecheck %s

// The two operators before the op are one group, and so are the two after it.
// CHECK: loop.group
// CHECK: math.absf
// CHECK-NOT: loop.group
// CHECK: math.sqrt
// CHECK-NOT: loop.group
// CHECK: loop.for parallel [#i < M]
// CHECK: loop.group
// CHECK: math.exp
// CHECK-NOT: loop.group
// CHECK: arith.negf
// CHECK-NOT: loop.group
graph.func @main(%x: !graph.tensor<f32[M, N]>) {
  %size = graph.apply "absolute"(%x) : !graph.tensor<f32[M, N]>
  %root = graph.apply "sqrt"(%size) : !graph.tensor<f32[M, N]>
  %smooth = smoothing.average %root rate(0.25 : f32) : !graph.tensor<f32[M, N]>
  %power = graph.apply "exp"(%smooth) : !graph.tensor<f32[M, N]>
  %y = graph.apply "negative"(%power) : !graph.tensor<f32[M, N]>
  graph.return %y
}
