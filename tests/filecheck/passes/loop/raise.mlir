// RUN: lamina-opt %s -p loop-raise | filecheck %s

// CHECK-LABEL: @a_product
// CHECK-NOT: loop.for
// CHECK: loop.compute %c[#i, #j]
// CHECK: loop.reduce addf [#k < K]
loop.func @a_product(%a: !loop.buffer<f32[M, K]>, %b: !loop.buffer<f32[K, N]>, %c: !loop.buffer<f32[M, N]>) {
  loop.for [#i < M, #k < K, #j < N] {
    %x = loop.load %a[#i, #k] : f32
    %y = loop.load %b[#k, #j] : f32
    %old = loop.load %c[#i, #j] : f32
    %xy = arith.mulf %x, %y : f32
    %new = arith.addf %old, %xy : f32
    loop.store %new, %c[#i, #j]
  }
}

// CHECK-LABEL: @a_copy_stays_as_written
// CHECK-NEXT: loop.for [#i < N]
loop.func @a_copy_stays_as_written(%x: !loop.buffer<f32[N]>, %y: !loop.buffer<f32[N]>) {
  loop.for [#i < N] {
    %e = loop.load %x[#i] : f32
    loop.store %e, %y[#i]
  }
}
