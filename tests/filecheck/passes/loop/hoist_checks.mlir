// RUN: lamina-opt %s -p loop-hoist-checks | filecheck %s

// CHECK-LABEL: @proved
// CHECK-NOT: loop.require
loop.func @proved[N]() {
  loop.for [#i < N] {
    loop.require [#i < N + 1] else "no"
  }
}

// CHECK-LABEL: @triangle
// CHECK-NEXT: loop.if [{{.*}}2 * N{{.*}}M{{.*}}] {
// CHECK-NOT: loop.require
// CHECK: } else {
// CHECK: loop.require
loop.func @triangle[N, M]() {
  loop.for [#i < N, #j < #i] {
    loop.require [#i + #j < M] else "no"
  }
}

// A bound from data is tested once for each inner loop. There, no index counts from the end.
// CHECK-LABEL: @rows
// CHECK: loop.let
// CHECK-NEXT: loop.if [#n$ + 4 <= N, #n$ >= 0] {
// CHECK-NEXT: loop.for [#j < 4] {
// CHECK-NEXT: loop.load %x[#j + #n$]
loop.func @rows(%x: !loop.buffer<i64[N]>) {
  loop.for [#i < N] {
    %n = loop.load %x[#i] : i64
    loop.let #n$ = %n
    loop.for [#j < 4] {
      loop.require [#n$ + #j < N] else "no"
      %v = loop.load %x[#n$ + #j + N * min(1, max(0, -#n$ - #j))] : i64
    }
  }
}
