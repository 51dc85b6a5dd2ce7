// RUN: %invalid

loop.func @f(%x: !loop.buffer<f32[N]>, %n: i64) {
  loop.for parallel [#i < N] {
    // expected-error @+1 {{loop.break: it must be in a serial loop}}
    loop.break
  }
}

// -----

loop.func @f(%x: !loop.buffer<f32[N]>, %n: i64) {
  // expected-error @+1 {{loop.continue: it must be in a loop}}
  loop.continue
}

// -----

loop.func @f(%x: !loop.buffer<f32[N]>, %n: i64) -> (f32) {
  // expected-error @+1 {{loop.return: it must return (f32)}}
  loop.return(%n)
}

// -----

loop.func @f(%x: !loop.buffer<f32[N]>, %n: i64) {
  loop.for parallel [#i < N] {
    // expected-error @+1 {{only branches and serial loops may be around it}}
    loop.return()
  }
}

// -----

loop.func @f(%x: !loop.buffer<f32[N]>, %n: i64) {
  %r = loop.scope : i64 {
    // expected-error @+1 {{loop.return: it must return (i64)}}
    loop.return()
  }
}

// -----

loop.func @f(%x: !loop.buffer<f32[N]>, %n: i64) {
  // expected-error @+1 {{it binds one index that may be negative}}
  loop.let #n = %n
}

// -----

loop.func @f(%x: !loop.buffer<f32[N]>, %n: i64) {
  loop.repeat {
    loop.let #n$ = %n
  }
  // expected-error @+1 {{#n$ is not bound here}}
  %v = loop.load %x[#n$] : f32
}

// -----

loop.func @f(%x: !loop.buffer<f32[N]>, %n: i64) {
  // expected-error @+1 {{loop.require: it needs a condition}}
  loop.require [] else "never"
}

// -----

loop.func @f(%x: !loop.buffer<f32[N]>, %n: i64) {
  loop.branch %n {
  // expected-error @+1 {{Expected attribute i1 but got i64}}
  }
}

// -----

// expected-error @+1 {{it has no body, and at most one result}}
loop.extern @f(%x: !loop.buffer<f32[N]>, %n: i64) {
  %i = loop.index 0 : i64
}

// -----

loop.func @f(%x: !loop.buffer<f32[N]>, %n: i64) attributes {inline = "maybe"} {
}
// expected-error @+1 {{'inline' is}}

// -----

loop.func @f(%x: !loop.buffer<f32[N]>, %n: i64) {
  // expected-error @+1 {{the callee has 0 results, and the call 1}}
  %r = loop.call @f[N](%x, %n) : i64
}

// -----

loop.func @f(%x: !loop.buffer<f32[N]>) {
  // expected-error @+1 {{loop.grow: it takes the result of a loop.growable}}
  %y = loop.grow %x : !loop.buffer<f32[N, 2]>
}
