// RUN: lamina-opt %s -p '%avx2,graph-expand,graph-fuse,graph-group,loop-bufferize,loop-schedule' | filecheck %s --check-prefixes=CHECK,AVX2
// RUN: lamina-opt %s -p '%avx512,graph-expand,graph-fuse,graph-group,loop-bufferize,loop-schedule' | filecheck %s --check-prefixes=CHECK,AVX512
// RUN: lamina-opt %s -p '%neon,graph-expand,graph-fuse,graph-group,loop-bufferize,loop-schedule' | filecheck %s --check-prefixes=CHECK,NEON

// CHECK-LABEL: @elementwise
// AVX2-NEXT: [split(#i0, 8), vectorize(#i0.i){{.*}}parallel
// AVX512-NEXT: [split(#i0, 16), vectorize(#i0.i){{.*}}parallel
// NEON-NEXT: [split(#i0, 4), vectorize(#i0.i){{.*}}parallel
graph.func @elementwise(%x: !graph.tensor<f32[N]>) {
  %y = graph.apply "relu"(%x) : !graph.tensor<f32[N]>
  graph.return %y
}

// A tile fills the registers, and the constant is packed.
// CHECK-LABEL: @product
// AVX2: [split(#i1, 24), split(#i1.i, 8), split(#i0, 4){{.*}}pack(1)]
// AVX512: [split(#i1, 48), split(#i1.i, 16), split(#i0, 8){{.*}}pack(1)]
// NEON: [split(#i1, 12), split(#i1.i, 4), split(#i0, 8){{.*}}pack(1)]
graph.func @product(%x: !graph.tensor<f32[M, 4]>) {
  %w = graph.constant f32[4, 192] [0.5]
  %y = graph.apply "matmul"(%x, %w) : !graph.tensor<f32[M, 192]>
  graph.return %y
}

// CHECK-LABEL: @rows
// CHECK-NEXT: parallel(#i0), compute_at(#i0)]
graph.func @rows(%x: !graph.tensor<f32[M, 512]>) {
  %y = graph.apply "softmax"(%x) : !graph.tensor<f32[M, 512]>
  graph.return %y
}
