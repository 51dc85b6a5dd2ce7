// RUN: lamina-opt %s -p '%avx2,loop-group-stencils' | filecheck %s
// RUN: lamina-opt %s -p '%avx2,loop-group-stencils,loop-schedule,loop-apply-schedules' | filecheck %s --check-prefix=LOOPS

// CHECK-LABEL: @a_producer_joins_its_reader
// CHECK-NEXT: loop.group
// CHECK-NEXT: %[[T:.*]] = loop.alloc
// CHECK-NEXT: loop.compute %[[T]][#s0.i]
// CHECK-NOT: loop.group
// CHECK: loop.compute %y[#i]

// A tile has 4096 elements and a halo of 2, in an odd number of cache lines.
// LOOPS-LABEL: @a_producer_joins_its_reader
// LOOPS-NEXT: loop.for parallel
// LOOPS-NEXT: loop.alloc : !loop.buffer<f32[4112]>
// LOOPS: #s0.i.i + 8 * #s0.i.o <= 4097
loop.func @a_producer_joins_its_reader[N](%x: !loop.buffer<f32[N + 2]>, %y: !loop.buffer<f32[N]>) {
  %t = loop.alloc : !loop.buffer<f32[N + 2]>
  loop.group {
    loop.compute %t[#i] {
      %e = loop.load %x[#i] : f32
      %r = math.exp %e : f32
      loop.yield %r : f32
    }
  }
  loop.group {
    loop.compute %y[#i] {
      %a = loop.load %t[#i] : f32
      %b = loop.load %t[#i + 2] : f32
      %s = arith.addf %a, %b : f32
      loop.yield %s : f32
    }
  }
}

// CHECK-LABEL: @the_result_replaces_the_input
// CHECK: loop.group
// CHECK: loop.group
loop.func @the_result_replaces_the_input[N](%x: !loop.buffer<f32[N]>) {
  %t = loop.alloc : !loop.buffer<f32[N]>
  loop.group {
    loop.compute %t[#i] {
      %e = loop.load %x[#i] : f32
      loop.yield %e : f32
    }
  }
  loop.group {
    loop.compute %x[#i] {
      %a = loop.load %t[#i] : f32
      %b = loop.load %t[max(#i - 1, 0)] : f32
      %s = arith.addf %a, %b : f32
      loop.yield %s : f32
    }
  }
}

// CHECK-LABEL: @the_input_changes_in_between
// CHECK: loop.group
// CHECK: loop.store
// CHECK: loop.group
loop.func @the_input_changes_in_between[N](%x: !loop.buffer<f32[N + 2]>, %y: !loop.buffer<f32[N]>, %v: f32) {
  %t = loop.alloc : !loop.buffer<f32[N + 2]>
  loop.group {
    loop.compute %t[#i] {
      %e = loop.load %x[#i] : f32
      loop.yield %e : f32
    }
  }
  loop.store %v, %x[0]
  loop.group {
    loop.compute %y[#i] {
      %a = loop.load %t[#i] : f32
      %b = loop.load %t[#i + 2] : f32
      %s = arith.addf %a, %b : f32
      loop.yield %s : f32
    }
  }
}
