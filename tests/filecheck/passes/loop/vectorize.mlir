// RUN: lamina-opt %s -p loop-vectorize | filecheck %s

// CHECK-LABEL: @what_varies_is_a_vector
// CHECK-NEXT: loop.lanes [#i < 8] {
// CHECK-NEXT: loop.load %x[#i] : vector<8xf32>
// CHECK-NEXT: [[S:%.*]] = loop.load %s[] : f32
// CHECK-NEXT: vector.broadcast [[S]]
// CHECK-NEXT: arith.mulf {{.*}} : vector<8xf32>
loop.func @what_varies_is_a_vector(%x: !loop.buffer<f32[8]>, %s: !loop.buffer<f32[]>) {
  loop.for vectorize [#i < 8] {
    %a = loop.load %x[#i] : f32
    %b = loop.load %s[] : f32
    %c = arith.mulf %a, %b : f32
    loop.store %c, %x[#i]
  }
}

// CHECK-LABEL: @a_library_call_stays_scalar
// CHECK-NEXT: loop.for [#i < 8] {
loop.func @a_library_call_stays_scalar(%x: !loop.buffer<f32[8]>) {
  loop.for vectorize [#i < 8] {
    %a = loop.load %x[#i] : f32
    %b = math.sin %a : f32
    loop.store %b, %x[#i]
  }
}

// The terms of a reduction may come in any order, but one that stores cannot run in lanes.
// CHECK-LABEL: @a_reduction_that_stores
// CHECK-NOT: loop.lanes
loop.func @a_reduction_that_stores(%x: !loop.buffer<f32[4]>, %cell: !loop.buffer<f32[]>) -> (f32) {
  %s = loop.reduce addf [#k < 4] : f32 {
    %v = loop.load %x[#k] : f32
    loop.store %v, %cell[]
    %w = loop.load %cell[] : f32
    loop.yield %w : f32
  }
  loop.return(%s)
}
