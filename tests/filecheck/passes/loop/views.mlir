// RUN: lamina-opt %s -p loop-canonicalize-views | filecheck %s

// CHECK-LABEL: @views_fold
// CHECK-NEXT: [[V:%.*]] = loop.view %x offset 6 : !loop.buffer<f32[2], strides [4]>
// CHECK-NEXT: loop.load [[V]][1]
loop.func @views_fold(%x: !loop.buffer<f32[16]>) {
  %a = loop.view %x offset 4 : !loop.buffer<f32[6], strides [2]>
  %b = loop.view %a offset 2 : !loop.buffer<f32[2], strides [4]>
  %v = loop.load %b[1] : f32
  loop.store %v, %x[0]
}

// CHECK-LABEL: @a_copy_that_is_only_read
// CHECK-NEXT: loop.view %x offset 15 : !loop.buffer<f32[8], strides [-2]>
// CHECK-NOT: loop.group
loop.func @a_copy_that_is_only_read(%x: !loop.buffer<f32[16]>) -> (f32) {
  %t = loop.alloc : !loop.buffer<f32[8]>
  loop.group {
    loop.compute %t[#i] {
      %e = loop.load %x[15 - 2 * #i] : f32
      loop.yield %e : f32
    }
  }
  %v = loop.load %t[1] : f32
  loop.return(%v)
}

// CHECK-LABEL: @a_copy_whose_source_changes
// CHECK-NEXT: loop.alloc
// CHECK-NEXT: loop.group
loop.func @a_copy_whose_source_changes(%x: !loop.buffer<f32[8]>) {
  %t = loop.alloc : !loop.buffer<f32[8]>
  loop.group {
    loop.compute %t[#i] {
      %e = loop.load %x[#i] : f32
      loop.yield %e : f32
    }
  }
  %v = loop.load %t[1] : f32
  loop.store %v, %x[0]
}
