// RUN: %invalid | filecheck %s
// RUN: xdsl-opt %s --split-input-file --verify-diagnostics | filecheck %s --check-prefix STOCK

// CHECK: invalid_writes.mlir:9: loop.store: it writes the input 'a', which 'written' leaves out
// STOCK: "loop.store"
// STOCK-NEXT: ^^^
loop.func @main(%a: !loop.buffer<f32[2]>) attributes {inputs = ["a"], written = []} {
  %c = arith.constant 5.0 : f32
  loop.store %c, %a[0]
}

// -----

// CHECK: invalid_writes.mlir:22: loop.call: @set writes the input 'a', which 'written' leaves out
// STOCK: @set writes the input 'a'
loop.func @set(%b: !loop.buffer<f32[1]>) {
  %c = arith.constant 5.0 : f32
  loop.store %c, %b[0]
}
loop.func @main(%a: !loop.buffer<f32[2]>) attributes {inputs = ["a"], written = []} {
  %v = loop.view %a offset 1 : !loop.buffer<f32[1]>
  loop.call @set(%v)
}

// -----

// CHECK: loop.store: it writes a constant buffer
// STOCK: it writes a constant buffer
loop.func @main() {
  %w = loop.constant f32[2] [1.0, 2.0]
  %v = loop.view %w : !loop.buffer<f32[2]>
  %c = arith.constant 5.0 : f32
  loop.store %c, %v[0]
}

// -----

// CHECK: loop.call: there is no function @missing
// STOCK: there is no function @missing
loop.func @main() {
  loop.call @missing()
}

// -----

// CHECK: loop.call: the callee takes f32, and the call has i64
// STOCK: the callee takes f32, and the call has i64
loop.func @f(%x: f32) {
}
loop.func @g(%n: i64) {
  loop.call @f(%n)
}
