// RUN: lamina-opt %s -p '%avx2' -t ll | filecheck %s --check-prefix=LL
// RUN: lamina-opt %s -p '%avx2' -t asm | filecheck %s --check-prefix=AVX2
// RUN: lamina-opt %s -p '%avx512' -t asm | filecheck %s --check-prefix=AVX512
// RUN: lamina-opt %s -p '%neon' -t asm | filecheck %s --check-prefix=NEON

// LL: target triple = "x86_64-unknown-linux-gnu"
// LL-DAG: @llvm.fmuladd.v8f32
// LL-DAG: @lamina_parallel_for
// LL-DAG: define {{.*}}i32 @lamina_main(i64
// AVX2: vfmadd{{.*}}ymm
// AVX512: vfmadd{{.*}}zmm
// NEON: fmla{{.*}}.4s
graph.func @main(%a: !graph.tensor<f32[M, 64]>, %b: !graph.tensor<f32[64, 64]>) {
  %c = graph.apply "matmul"(%a, %b) : !graph.tensor<f32[M, 64]>
  graph.return %c
}
