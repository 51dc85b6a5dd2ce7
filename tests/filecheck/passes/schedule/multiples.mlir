// RUN: lamina-opt %s -p '%avx2,lamina-lower{to=loop}' | filecheck %s --check-prefix=WHOLE
// RUN: lamina-opt %s -p '%neon,lamina-lower{to=loop}' | filecheck %s --check-prefix=WHOLE
// RUN: lamina-opt %s -p '%avx512,lamina-lower{to=loop}' | filecheck %s --check-prefix=WIDE
// RUN: sed 's/ requires .* {/ {/' %s | lamina-opt -p '%avx2,lamina-lower{to=loop}' | filecheck %s --check-prefix=TAILS

// With the multiples, no access is masked or clamped, and no tile stops early.
// WHOLE-NOT: {{\] if \[|min\(#i0\.i,|#i0\.i < min|#i1\.i\.o < min}}
// WHOLE: loop.for unroll [#i0.i < 4]
// WHOLE-NOT: {{\] if \[|min\(#i0\.i,|#i0\.i < min|#i1\.i\.o < min}}

// A tile of 4 by 16 would leave AVX-512 half idle. Its tiles are wider, and end at whole vectors.
// WIDE-NOT: {{\] if \[|min\(#i0\.i,|#i0\.i < min}}
// WIDE: loop.for unroll [#i0.i < 4]
// WIDE-NOT: {{\] if \[|min\(#i0\.i,|#i0\.i < min}}

// TAILS-DAG: ] if [
// TAILS-DAG: min(#i0.i,
// TAILS-DAG: #i0.i < min
graph.func @main(%a: !graph.tensor<f32[M, K]>, %b: !graph.tensor<f32[K, N]>) requires [M mod 4 == 0, N mod 16 == 0] {
  %c = graph.apply "matmul"(%a, %b) : !graph.tensor<f32[M, N]>
  graph.return %c
}
