// RUN: %roundtrip

// CHECK: loop.extern @root({{.*}}: f64) -> (f64) attributes {symbol = "cbrt"} {
loop.extern @root(%x: f64) -> (f64) attributes {symbol = "cbrt"} {}

// CHECK: loop.func @f[N, a$0](%a: !loop.buffer<f64[N], strides [a$0]>, %n: i64, %b: i1) -> (f64) attributes {inline = "never"} {
loop.func @f(%a: !loop.buffer<f64[N], strides [a$0]>, %n: i64, %b: i1) -> (f64) attributes {inline = "never"} {
  // CHECK-NEXT: loop.let #n$ = %n
  loop.let #n$ = %n
  // CHECK-NEXT: loop.require [#n$ >= 0, #n$ < N] else "out of range"
  loop.require [#n$ >= 0, #n$ < N] else "out of range"
  %x = loop.load %a[#n$] : f64
  // CHECK: loop.scope : f64 {
  // CHECK-NEXT: loop.repeat {
  // CHECK-NEXT: loop.branch rare %b {
  // CHECK-NEXT: loop.break
  // CHECK-NEXT: } else {
  // CHECK-NEXT: loop.continue
  // CHECK: loop.return(%x)
  %y = loop.scope : f64 {
    loop.repeat {
      loop.branch rare %b {
        loop.break
      } else {
        loop.continue
      }
    }
    loop.return(%x)
  }
  // CHECK: loop.call @root(%y) : f64
  %z = loop.call @root(%y) : f64
  loop.return(%z)
}
