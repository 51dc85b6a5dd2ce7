// RUN: lamina-opt %s -p graph-expand,graph-fuse | filecheck %s

// CHECK-LABEL: @a_view_and_an_epilogue
// CHECK-NEXT: graph.compute
// CHECK-NEXT: loop.reduce
// CHECK: loop.load %w[#i1, #k0]
// CHECK-NOT: graph.compute
// CHECK: math.tanh
graph.func @a_view_and_an_epilogue(%x: !graph.tensor<f32[M, K]>, %w: !graph.tensor<f32[N, K]>) {
  %t = graph.apply "transpose"(%w) : !graph.tensor<f32[K, N]>
  %p = graph.apply "matmul"(%x, %t) : !graph.tensor<f32[M, N]>
  %y = graph.apply "tanh"(%p) : !graph.tensor<f32[M, N]>
  graph.return %y
}

// CHECK-LABEL: @no_work_is_repeated
// CHECK: math.exp
// CHECK: graph.compute
// CHECK-NEXT: loop.reduce
graph.func @no_work_is_repeated(%x: !graph.tensor<f32[N, N]>) {
  %e = graph.apply "exp"(%x) : !graph.tensor<f32[N, N]>
  %y = graph.apply "matmul"(%e, %x) : !graph.tensor<f32[N, N]>
  graph.return %y
}
