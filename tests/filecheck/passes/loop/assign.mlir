// RUN: lamina-opt %s -p 'lamina-schedule{steps="[split(#i, 4), vectorize(#i.i)]"},loop-assign-schedules' | filecheck %s
// RUN: not lamina-opt %s -p 'lamina-schedule{steps="[]" of="nothing"},lamina-lower' 2>&1 | filecheck %s --check-prefix UNKNOWN

// CHECK-NOT: lamina.schedules
// CHECK: loop.group schedule [split(#i, 4), vectorize(#i.i)]
// CHECK-NEXT: loop.compute %y[#i]
// UNKNOWN: no kernel, node or line of loops is named 'nothing'
loop.func @main(%x: !loop.buffer<f32[N]>, %y: !loop.buffer<f32[N]>) {
  loop.for [#i < N] {
    %e = loop.load %x[#i] : f32
    loop.store %e, %y[#i]
  }
}
