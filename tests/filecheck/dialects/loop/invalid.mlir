// RUN: %invalid

// expected-error @+1 {{one stride for each dimension}}
loop.func @f(%x: !loop.buffer<f32[N], strides [1, 1]>) {
}

// -----

// expected-error @+1 {{'inputs' and 'outputs' together name each argument}}
loop.func @f(%x: !loop.buffer<f32[N]>) attributes {inputs = []} {
}

// -----

loop.func @f(%x: !loop.buffer<f32[N]>) {
  // expected-error @+1 {{there is no function @g}}
  loop.call @g(%x)
}

// -----

loop.func @f(%x: !loop.buffer<f32[N]>) {
  // expected-error @+1 {{the callee takes !loop.buffer<f32[8]>, and the call has !loop.buffer<f32[N]>}}
  loop.call @f[8](%x)
}

// -----

loop.func @f(%x: !loop.buffer<f32[N]>) {
  // expected-error @+1 {{loop.alloc: its strides must leave no gaps}}
  %t = loop.alloc : !loop.buffer<f32[4], strides [2]>
}

// -----

loop.func @f(%x: !loop.buffer<f32[N]>) {
  // expected-error @+1 {{a view keeps its source's dtype}}
  %t = loop.view %x : !loop.buffer<i32[N]>
}

// -----

loop.func @f(%x: !loop.buffer<f32[N]>) {
  %c = loop.constant f32[1] [0.0]
  %v = loop.load %x[0] : f32
  // expected-error @+1 {{a constant buffer cannot be written}}
  loop.store %v, %c[0]
}

// -----

loop.func @f(%x: !loop.buffer<f32[N]>) {
  // expected-error @+1 {{it reads and makes only constant buffers}}
  %p = loop.pack [] : !loop.buffer<f32[], constant> {
    %v = loop.load %x[0] : f32
    loop.yield %v : f32
  }
}

// -----

loop.func @f(%x: !loop.buffer<f32[N]>) {
  // expected-error @+1 {{it must be inside a loop.group}}
  loop.compute %x[#i] {
    %v = loop.load %x[0] : f32
    loop.yield %v : f32
  }
}

// -----

loop.func @f(%x: !loop.buffer<f32[N]>) {
  loop.group {
    // expected-error @+1 {{of the buffer that it writes, it can read only that element}}
    loop.compute %x[#i] {
      %v = loop.load %x[0] : f32
      loop.yield %v : f32
    }
  }
}

// -----

loop.func @f(%x: !loop.buffer<f32[N]>) {
  // expected-error @+1 {{it holds loop.compute, at least one}}
  loop.group {
  }
}

// -----

loop.func @f(%x: !loop.buffer<f32[N]>) {
  // expected-error @+1 {{#i is bound twice}}
  loop.for [#i < N, #i < 2] {
  }
}

// -----

loop.func @f(%x: !loop.buffer<f32[N]>) {
  // expected-error @+1 {{it takes one axis, with a fixed extent}}
  loop.for unroll [#i < N] {
  }
}

// -----

loop.func @f(%x: !loop.buffer<f32[N]>) {
  // expected-error @+1 {{the extents of a parallel loop cannot use its own axes}}
  loop.for parallel [#i < N, #j < #i] {
  }
}

// -----

loop.func @f(%x: !loop.buffer<f32[N]>) {
  // expected-error @+1 {{what varies with #l is a vector of 4}}
  loop.lanes [#l < 4] {
    %v = loop.load %x[#l] : f32
  }
}

// -----

loop.func @f(%x: !loop.buffer<f32[N]>) {
  // expected-error @+1 {{loop.if: it needs a condition}}
  loop.if [] {
  }
}

// -----

loop.func @f(%x: !loop.buffer<f32[N]>) {
  // expected-error @+1 {{'addi' cannot reduce f32}}
  %s = loop.reduce addi [#k < N] : f32 {
    %v = loop.load %x[0] : f32
    loop.yield %v : f32
  }
}

// -----

loop.func @f(%x: !loop.buffer<f32[N]>) {
  // expected-error @+1 {{loop.load: #i is not bound here}}
  %v = loop.load %x[#i] : f32
}

// -----

loop.func @f(%x: !loop.buffer<f32[N]>) {
  // expected-error @+1 {{f32[N] takes 1 indices}}
  %v = loop.load %x[0, 0] : f32
}

// -----

loop.func @f(%x: !loop.buffer<f32[N]>) {
  // expected-error @+1 {{a guard and a fill value go together}}
  %v = loop.load %x[0] if [N >= 1] : f32
}

// -----

loop.func @f(%x: !loop.buffer<f32[N]>) {
  %i = loop.index 0 : i64
  // expected-error @+1 {{the elements of f32[N] are not i64}}
  loop.store %i, %x[0]
}

// -----

loop.func @f(%x: !loop.buffer<f32[N]>) {
  // expected-error @+1 {{an index is i64}}
  %i = loop.index N : i32
}

// -----

loop.func @f(%x: !loop.buffer<f32[N]>) {
  %v = loop.load %x[0] : f32
  // expected-error @+1 {{'slt' does not compare f32}}
  %b = loop.compare slt %v, %v : i1
}

// -----

loop.func @f(%x: !loop.buffer<f32[N]>) {
  %v = loop.load %x[0] : f32
  // expected-error @+1 {{'extsi' takes an integer to a wider one, or i4 to i32, not f32 -> i64}}
  %b = loop.convert extsi %v : i64
}

// -----

loop.func @f(%x: !loop.buffer<f32[N]>) {
  %v = loop.load %x[0] : f32
  // expected-error @+1 {{loop.select: 'select' takes an i1, and two values of one type}}
  %b = loop.select %v, %v, %v : f32, f32
}

// -----

loop.func @f(%x: !loop.buffer<f32[N]>) {
  %i = loop.index 0 : i64
  // expected-error @+1 {{'remf' takes floats}}
  %r = loop.remf %i, %i : i64
}

// -----

loop.func @f(%x: !loop.buffer<f32[N]>) {
  %i = loop.index 0 : i64
  // expected-error @+1 {{loop.check: the condition must be i1}}
  %r = loop.check %i, %i else "no" : i64, i64
}

// -----

loop.func @f(%x: !loop.buffer<f32[N]>) {
  // expected-error @+1 {{loop.prefetch: f32[N] takes 1 indices}}
  loop.prefetch %x[0, 1]
}

// -----

loop.func @f(%a: i64) {
  // expected-error @+1 {{loop.dot: 'dot' takes i32}}
  %c = loop.dot %a, %a, %a : i64
}

// -----

loop.func @f(%a: !loop.buffer<i32[S, 32, 16]>, %b: !loop.buffer<i32[S, 16, 8]>, %c: !loop.buffer<i32[32, 8]>) {
  // expected-error @+1 {{loop.multiply_tiles: it takes i32[S, 32, 16], i32[S, 16, 8], f32[32, 8]}}
  loop.multiply_tiles bf16_bf16 %a, %b into %c rows 32
}

// -----

loop.func @f(%x: f16) {
  // expected-error @+1 {{'extf' takes f32 to f64, or f16 to f32, bf16 to f32, not f16 -> f64}}
  %y = loop.convert extf %x : f64
}
