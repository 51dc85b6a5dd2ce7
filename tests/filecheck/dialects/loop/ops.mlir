// RUN: %roundtrip

// CHECK: loop.func @memory[N](%x: !loop.buffer<f32[N, 4], strides [1, N]>) {
loop.func @memory(%x: !loop.buffer<f32[N, 4], strides [1, N]>) {
  // CHECK-NEXT: loop.alloc : !loop.buffer<f32[2, N]>
  %t = loop.alloc : !loop.buffer<f32[2, N]>
  // CHECK-NEXT: loop.view %t offset N - 1 : !loop.buffer<f32[N], strides [-1]>
  %v = loop.view %t offset N - 1 : !loop.buffer<f32[N], strides [-1]>
  // CHECK-NEXT: loop.constant i8[2] [1, -2]
  %c = loop.constant i8[2] [1, -2]
  // CHECK-NEXT: loop.pack [#i] : !loop.buffer<i8[2], constant> {
  %p = loop.pack [#i] : !loop.buffer<i8[2], constant> {
    %e = loop.load %c[1 - #i] : i8
    loop.yield %e : i8
  }
  // CHECK: loop.call @memory[N](%x)
  loop.call @memory[N](%x)
}

loop.func @structured(%x: !loop.buffer<f32[M, N]>, %y: !loop.buffer<f32[M]>) {
  // CHECK: loop.group schedule [split(#i, 4), parallel(#i.o)] if [M >= 8] else [] {
  // CHECK-NEXT: loop.compute %y[#i] {
  // CHECK-NEXT: loop.reduce addf [#k < N] : f32 {
  loop.group schedule [split(#i, 4), parallel(#i.o)] if [M >= 8] else [] {
    loop.compute %y[#i] {
      %sum = loop.reduce addf [#k < N] : f32 {
        %e = loop.load %x[#i, #k] : f32
        loop.yield %e : f32
      }
      loop.yield %sum : f32
    }
  }
}

loop.func @explicit(%x: !loop.buffer<f32[N]>) {
  // CHECK: loop.for parallel [#i < N, #j < 2] {
  loop.for parallel [#i < N, #j < 2] {
    // CHECK-NEXT: loop.index #j + #i floordiv 2 : i64
    %i = loop.index #j + #i floordiv 2 : i64
    // CHECK-NEXT: loop.compare sle %i, %i : i1
    %ok = loop.compare sle %i, %i : i1
    // CHECK-NEXT: loop.check %ok, %i else "too far" : i1, i64
    %at = loop.check %ok, %i else "too far" : i1, i64
    // CHECK-NEXT: loop.load %x[%at] if [#i >= 1] else (1.000000e+00 : f32) : f32
    %a = loop.load %x[%at] if [#i >= 1] else (1.0 : f32) : f32
    // CHECK-NEXT: loop.convert sitofp %i : f32
    %b = loop.convert sitofp %i : f32
    // CHECK-NEXT: loop.remf %a, %b : f32
    %c = loop.remf %a, %b : f32
    // CHECK-NEXT: loop.select %ok, %a, %c : i1, f32
    %d = loop.select %ok, %a, %c : i1, f32
    // CHECK-NEXT: loop.if [#j == 0] {
    // CHECK-NEXT: loop.store %d, %x[#i] if [#i < N]
    // CHECK-NEXT: } else {
    // CHECK-NEXT: loop.lanes addf [#l < 4] : f32 {
    loop.if [#j == 0] {
      loop.store %d, %x[#i] if [#i < N]
    } else {
      %total = loop.lanes addf [#l < 4] : f32 {
        %e = loop.load %x[#l] : vector<4xf32>
        loop.yield %e : vector<4xf32>
      }
    }
  }
}

// CHECK-LABEL: @prefetch
// CHECK-NEXT: loop.prefetch %x[N + 8]
loop.func @prefetch(%x: !loop.buffer<f32[N]>) {
  loop.prefetch %x[N + 8]
}

// CHECK-LABEL: @dot
// CHECK-NEXT: loop.dot %a, %b, %a : i32
loop.func @dot(%a: i32, %b: i32) {
  %c = loop.dot %a, %b, %a : i32
}
