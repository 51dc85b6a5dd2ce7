// RUN: xdsl-opt %s -p canonicalize | filecheck %s

// CHECK-LABEL: loop.func @view_of_a_view
// CHECK-NEXT:    %[[V:.*]] = loop.view %x offset N + 4 : !loop.buffer<f32[2], strides [2]>
// CHECK-NEXT:    loop.store %v, %[[V]][1]
loop.func @view_of_a_view[N](%x: !loop.buffer<f32[N + 8]>, %v: f32) {
  %a = loop.view %x offset N : !loop.buffer<f32[8]>
  %b = loop.view %a offset 4 : !loop.buffer<f32[2], strides [2]>
  loop.store %v, %b[1]
}

// CHECK-LABEL: loop.func @view_of_the_whole
// CHECK-NEXT:    loop.store %v, %x[1]
loop.func @view_of_the_whole(%x: !loop.buffer<f32[8]>, %v: f32) {
  %a = loop.view %x : !loop.buffer<f32[2, 4]>
  %b = loop.view %a : !loop.buffer<f32[8]>
  loop.store %v, %b[1]
}

// CHECK-LABEL: loop.func @loop_with_no_trips
// CHECK-NOT:     loop.store
loop.func @loop_with_no_trips(%x: !loop.buffer<f32[N]>, %v: f32) {
  loop.for [#i < N, #j < 0] {
    loop.store %v, %x[#i]
  }
}

// CHECK-LABEL: loop.func @decided_ifs
// CHECK-NEXT:    loop.store %v, %x[0]
// CHECK-NEXT:    loop.store %v, %x[3]
// CHECK-NEXT:    loop.if [N >= 5]
loop.func @decided_ifs(%x: !loop.buffer<f32[N]>, %v: f32) {
  loop.if [N >= 0] { loop.store %v, %x[0] } else { loop.store %v, %x[1] }
  loop.if [N >= 5, N < 0] { loop.store %v, %x[2] } else { loop.store %v, %x[3] }
  loop.if [N >= 5] { loop.store %v, %x[4] }
}

// CHECK-LABEL: loop.func @arm_that_binds
// CHECK-NEXT:    loop.if
loop.func @arm_that_binds(%x: !loop.buffer<i64[N]>, %v: i64) {
  loop.if [N >= 0] {
    loop.let #n$ = %v
    loop.store %v, %x[#n$]
  }
  loop.let #n$ = %v
  loop.store %v, %x[#n$ + 1]
}

// CHECK-LABEL: loop.func @branch_on_a_constant
// CHECK-NEXT:    loop.store %v, %x[1]
// CHECK-NEXT:  }
loop.func @branch_on_a_constant(%x: !loop.buffer<f32[2]>, %v: f32) {
  %no = arith.constant false
  loop.branch %no { loop.store %v, %x[0] } else { loop.store %v, %x[1] }
}

// CHECK-LABEL: loop.func @true_requirement
// CHECK-NEXT:    loop.require [s$ >= 0] else "kept"
// CHECK-NEXT:  }
loop.func @true_requirement[N, s$]() {
  loop.require [N >= 0] else "dropped"
  loop.require [s$ >= 0] else "kept"
}
