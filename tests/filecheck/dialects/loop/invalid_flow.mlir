// RUN: %invalid | filecheck %s

// CHECK: loop.break: it must be in a serial loop
loop.func @f(%x: !loop.buffer<f32[N]>, %n: i64) {
  loop.for parallel [#i < N] {
    loop.break
  }
}

// -----

// CHECK: loop.continue: it must be in a loop
loop.func @f(%x: !loop.buffer<f32[N]>, %n: i64) {
  loop.continue
}

// -----

// CHECK: loop.return: it must return (f32)
loop.func @f(%x: !loop.buffer<f32[N]>, %n: i64) -> (f32) {
  loop.return(%n)
}

// -----

// CHECK: only branches and serial loops may be around it
loop.func @f(%x: !loop.buffer<f32[N]>, %n: i64) {
  loop.for parallel [#i < N] {
    loop.return()
  }
}

// -----

// CHECK: loop.return: it must return (i64)
loop.func @f(%x: !loop.buffer<f32[N]>, %n: i64) {
  %r = loop.scope : i64 {
    loop.return()
  }
}

// -----

// CHECK: it binds one index that may be negative
loop.func @f(%x: !loop.buffer<f32[N]>, %n: i64) {
  loop.let #n = %n
}

// -----

// CHECK: #n$ is not bound here
loop.func @f(%x: !loop.buffer<f32[N]>, %n: i64) {
  loop.repeat {
    loop.let #n$ = %n
  }
  %v = loop.load %x[#n$] : f32
}

// -----

// CHECK: loop.require: it needs a condition
loop.func @f(%x: !loop.buffer<f32[N]>, %n: i64) {
  loop.require [] else "never"
}

// -----

// CHECK: loop.branch: operand 'condition'
loop.func @f(%x: !loop.buffer<f32[N]>, %n: i64) {
  loop.branch %n {
  }
}

// -----

// CHECK: it has no body, and at most one result
loop.extern @f(%x: !loop.buffer<f32[N]>, %n: i64) {
  %i = loop.index 0 : i64
}

// -----

// CHECK: 'inline' is
loop.func @f(%x: !loop.buffer<f32[N]>, %n: i64) attributes {inline = "maybe"} {
}

// -----

// CHECK: the callee has 0 results, and the call 1
loop.func @f(%x: !loop.buffer<f32[N]>, %n: i64) {
  %r = loop.call @f[N](%x, %n) : i64
}
