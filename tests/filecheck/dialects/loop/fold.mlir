// RUN: xdsl-opt %s -p canonicalize | filecheck %s

// A primitive folds by its record: a float saturates as an integer.
// CHECK-LABEL: @constants
// CHECK-NEXT: [[C:%.*]] = arith.constant 127 : i8
// CHECK-NEXT: loop.return([[C]])
loop.func @constants() -> (i8) {
  %big = arith.constant 1000.0 : f32
  %byte = loop.convert fptosi %big : i8
  loop.return(%byte)
}

// CHECK-LABEL: @choice
// CHECK-NEXT: loop.return(%b)
loop.func @choice(%a: f32, %b: f32) -> (f32) {
  %one = arith.constant 1 : i32
  %never = loop.compare ne %one, %one : i1
  %r = loop.select %never, %a, %b : i1, f32
  loop.return(%r)
}
