// RUN: lamina-opt %s -p 'lamina-target{target="x86_64-linux-gnu:znver4"},graph-expand,graph-fuse,graph-narrow-products' | filecheck %s
// RUN: lamina-opt %s -p 'lamina-target{target="x86_64-linux-gnu:haswell"},graph-expand,graph-fuse,graph-narrow-products' | filecheck %s --check-prefix SLOW

// The arguments get rounded copies, and the first product rounds its own result.
// CHECK: graph.compute {{.*}}bf16[M, 64]
// CHECK: graph.compute {{.*}}bf16[64, 64]
// CHECK: graph.compute {{.*}}bf16[M, 64]
// CHECK: loop.reduce addf
// CHECK: loop.convert truncf_ftz
// CHECK: graph.compute {{.*}}f32[M, 64]
// CHECK-NOT: graph.compute

// SLOW-NOT: bf16[
builtin.module attributes {lamina.precision = "bf16"} {
  graph.func @main(%x: !graph.tensor<f32[M, 64]>, %w: !graph.tensor<f32[64, 64]>) {
    %y = graph.apply "matmul"(%x, %w) : !graph.tensor<f32[M, 64]>
    %z = graph.apply "matmul"(%y, %w) : !graph.tensor<f32[M, 64]>
    graph.return %z
  }
}
