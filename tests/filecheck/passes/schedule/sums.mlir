// RUN: lamina-opt %s -p loop-apply-schedules | filecheck %s

// CHECK-LABEL: @a_long_sum_carries_after_each_block
// CHECK: loop.for [#k.block < 4] {
// CHECK-NEXT: loop.for [#k < 256] {
// CHECK: loop.load {{.*}}[#k + 256 * #k.block]
// CHECK: }
// CHECK: arith.subf
loop.func @a_long_sum_carries_after_each_block(%x: !loop.buffer<f32[1024]>, %y: !loop.buffer<f32[]>) {
  loop.group {
    loop.compute %y[] {
      %sum = loop.reduce addf [#k < 1024] : f32 {
        %term = loop.load %x[#k] : f32
        loop.yield %term : f32
      }
      loop.yield %sum : f32
    }
  }
}

// CHECK-LABEL: @a_short_sum_does_not
// CHECK-NOT: block
// CHECK-NOT: arith.subf
loop.func @a_short_sum_does_not(%x: !loop.buffer<f32[256]>, %y: !loop.buffer<f32[]>) {
  loop.group {
    loop.compute %y[] {
      %sum = loop.reduce addf [#k < 256] : f32 {
        %term = loop.load %x[#k] : f32
        loop.yield %term : f32
      }
      loop.yield %sum : f32
    }
  }
}
