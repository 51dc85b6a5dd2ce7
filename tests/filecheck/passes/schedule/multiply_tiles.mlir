// RUN: lamina-opt %s -p loop-apply-schedules | filecheck %s

// Both factors are copied, with zeros past the end of the sum, and one op multiplies the copies.
// CHECK: %[[A:.*]] = loop.alloc : !loop.buffer<i32[2, 16, 16]>
// CHECK: loop.load %a[{{.*}}] if [#k.i + 16 * #k.o <= 19] else (0 : i32)
// CHECK: %[[B:.*]] = loop.alloc : !loop.buffer<i32[2, 16, 8]>
// CHECK: %[[C:.*]] = loop.alloc : !loop.buffer<i32[16, 8]>
// CHECK-NEXT: %[[LHS:.*]] = loop.view %[[A]]
// CHECK-NEXT: %[[RHS:.*]] = loop.view %[[B]]
// CHECK-NEXT: %[[SUMS:.*]] = loop.view %[[C]]
// CHECK-NEXT: loop.multiply_tiles i8_i8 %[[LHS]], %[[RHS]] swapped into %[[SUMS]] rows min(M - 16 * #i.o, 16)
// CHECK-NOT: loop.dot
loop.func @f(%a: !loop.buffer<i32[M, 20]>, %b: !loop.buffer<i32[20, 8]>, %c: !loop.buffer<i32[M, 8]>) {
  loop.group schedule [split(#i, 16), split(#k, 16), reorder(#k.o, #i.i, #k.i, #j), cache_factor(1, #i.o), cache_factor(0, #i.o), multiply_tiles()] {
    loop.compute %c[#i, #j] {
      %sum = loop.reduce addi [#k < 20] : i32 {
        %y = loop.load %b[#k, #j] : i32
        %x = loop.load %a[#i, #k] : i32
        %zero = arith.constant 0 : i32
        %term = loop.dot i8_i8 %y, %x, %zero : i32
        loop.yield %term : i32
      }
      loop.yield %sum : i32
    }
  }
}
