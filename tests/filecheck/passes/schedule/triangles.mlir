// RUN: lamina-opt %s -p loop-apply-schedules | filecheck %s

// CHECK-LABEL: @a_sum_ends_where_its_terms_do
// CHECK: loop.for [#k < #i + 1] {
// CHECK-NOT: loop.select
loop.func @a_sum_ends_where_its_terms_do(%x: !loop.buffer<f32[8, 8]>, %y: !loop.buffer<f32[8]>) {
  loop.group {
    loop.compute %y[#i] {
      %sum = loop.reduce addf [#k < 8] : f32 {
        %k = loop.index #k : i64
        %i = loop.index #i : i64
        %counts = loop.compare sle %k, %i : i1
        %element = loop.load %x[#i, #k] : f32
        %zero = arith.constant 0.0 : f32
        %term = loop.select %counts, %element, %zero : i1, f32
        loop.yield %term : f32
      }
      loop.yield %sum : f32
    }
  }
}

// CHECK-LABEL: @unless_the_other_terms_add_something
// CHECK: loop.for [#k < 8] {
// CHECK: loop.select
loop.func @unless_the_other_terms_add_something(%x: !loop.buffer<f32[8, 8]>, %y: !loop.buffer<f32[8]>) {
  loop.group {
    loop.compute %y[#i] {
      %sum = loop.reduce addf [#k < 8] : f32 {
        %k = loop.index #k : i64
        %i = loop.index #i : i64
        %counts = loop.compare sle %k, %i : i1
        %element = loop.load %x[#i, #k] : f32
        %one = arith.constant 1.0 : f32
        %term = loop.select %counts, %element, %one : i1, f32
        loop.yield %term : f32
      }
      loop.yield %sum : f32
    }
  }
}
