// RUN: lamina-opt %s -p graph-expand,graph-fold,graph-fuse,graph-narrow-weights | filecheck %s
// RUN: lamina-opt %s -p graph-expand,graph-fold,graph-fuse,graph-narrow-weights,loop-bufferize,loop-pack-nibbles | filecheck %s --check-prefix WORDS

// CHECK: [[VALUES:%.*]] = graph.constant i4[64, 64]
// CHECK: [[SCALES:%.*]] = graph.constant bf16[64, 2]
// CHECK: loop.load [[VALUES]][#i1, #k0] : i4
// CHECK: loop.load [[SCALES]][#i1, #k0 floordiv 32] : bf16

// WORDS-NOT: i4[
// WORDS: [[WORDS:%.*]] = loop.constant i32[64, 8]
// WORDS: loop.load [[WORDS]][#i1, #k0 floordiv 8] : i32
builtin.module attributes {lamina.weight_format = "int4"} {
  graph.func @main(%x: !graph.tensor<f32[M, 64]>) {
    %w = graph.compute [#i, #j] : !graph.tensor<f32[64, 64]> {
      %n = loop.index #i + #j : i64
      %v = loop.convert sitofp %n : f32
      loop.yield %v : f32
    }
    %y = graph.apply "matmul"(%x, %w) : !graph.tensor<f32[M, 64]>
    graph.return %y
  }
}
