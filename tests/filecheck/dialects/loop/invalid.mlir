// RUN: %invalid | filecheck %s

// CHECK: one stride for each dimension
loop.func @f(%x: !loop.buffer<f32[N], strides [1, 1]>) {
}

// -----

// CHECK: 'inputs' and 'outputs' together name each argument
loop.func @f(%x: !loop.buffer<f32[N]>) attributes {inputs = []} {
}

// -----

// CHECK: there is no function @g
loop.func @f(%x: !loop.buffer<f32[N]>) {
  loop.call @g(%x)
}

// -----

// CHECK: the callee takes !loop.buffer<f32[8]>, and the call has !loop.buffer<f32[N]>
loop.func @f(%x: !loop.buffer<f32[N]>) {
  loop.call @f[8](%x)
}

// -----

// CHECK: loop.alloc: its strides must leave no gaps
loop.func @f(%x: !loop.buffer<f32[N]>) {
  %t = loop.alloc : !loop.buffer<f32[4], strides [2]>
}

// -----

// CHECK: a view keeps its source's dtype
loop.func @f(%x: !loop.buffer<f32[N]>) {
  %t = loop.view %x : !loop.buffer<i32[N]>
}

// -----

// CHECK: a constant buffer cannot be written
loop.func @f(%x: !loop.buffer<f32[N]>) {
  %c = loop.constant f32[1] [0.0]
  %v = loop.load %x[0] : f32
  loop.store %v, %c[0]
}

// -----

// CHECK: it reads and makes only constant buffers
loop.func @f(%x: !loop.buffer<f32[N]>) {
  %p = loop.pack [] : !loop.buffer<f32[], constant> {
    %v = loop.load %x[0] : f32
    loop.yield %v : f32
  }
}

// -----

// CHECK: it must be inside a loop.group
loop.func @f(%x: !loop.buffer<f32[N]>) {
  loop.compute %x[#i] {
    %v = loop.load %x[0] : f32
    loop.yield %v : f32
  }
}

// -----

// CHECK: of the buffer that it writes, it can read only that element
loop.func @f(%x: !loop.buffer<f32[N]>) {
  loop.group {
    loop.compute %x[#i] {
      %v = loop.load %x[0] : f32
      loop.yield %v : f32
    }
  }
}

// -----

// CHECK: it holds loop.compute, at least one
loop.func @f(%x: !loop.buffer<f32[N]>) {
  loop.group {
  }
}

// -----

// CHECK: #i is bound twice
loop.func @f(%x: !loop.buffer<f32[N]>) {
  loop.for [#i < N, #i < 2] {
  }
}

// -----

// CHECK: it takes one axis, with a fixed extent
loop.func @f(%x: !loop.buffer<f32[N]>) {
  loop.for unroll [#i < N] {
  }
}

// -----

// CHECK: the extents of a parallel loop cannot use its own axes
loop.func @f(%x: !loop.buffer<f32[N]>) {
  loop.for parallel [#i < N, #j < #i] {
  }
}

// -----

// CHECK: what varies with #l is a vector of 4
loop.func @f(%x: !loop.buffer<f32[N]>) {
  loop.lanes [#l < 4] {
    %v = loop.load %x[#l] : f32
  }
}

// -----

// CHECK: loop.if: it needs a condition
loop.func @f(%x: !loop.buffer<f32[N]>) {
  loop.if [] {
  }
}

// -----

// CHECK: 'addi' cannot reduce f32
loop.func @f(%x: !loop.buffer<f32[N]>) {
  %s = loop.reduce addi [#k < N] : f32 {
    %v = loop.load %x[0] : f32
    loop.yield %v : f32
  }
}

// -----

// CHECK: loop.load: #i is not bound here
loop.func @f(%x: !loop.buffer<f32[N]>) {
  %v = loop.load %x[#i] : f32
}

// -----

// CHECK: f32[N] takes 1 indices
loop.func @f(%x: !loop.buffer<f32[N]>) {
  %v = loop.load %x[0, 0] : f32
}

// -----

// CHECK: a guard and a fill value go together
loop.func @f(%x: !loop.buffer<f32[N]>) {
  %v = loop.load %x[0] if [N >= 1] : f32
}

// -----

// CHECK: the elements of f32[N] are not i64
loop.func @f(%x: !loop.buffer<f32[N]>) {
  %i = loop.index 0 : i64
  loop.store %i, %x[0]
}

// -----

// CHECK: an index is i64
loop.func @f(%x: !loop.buffer<f32[N]>) {
  %i = loop.index N : i32
}

// -----

// CHECK: 'slt' does not compare f32
loop.func @f(%x: !loop.buffer<f32[N]>) {
  %v = loop.load %x[0] : f32
  %b = loop.compare slt %v, %v : i1
}

// -----

// CHECK: 'extsi' takes an integer to a wider one, not f32 -> i64
loop.func @f(%x: !loop.buffer<f32[N]>) {
  %v = loop.load %x[0] : f32
  %b = loop.convert extsi %v : i64
}

// -----

// CHECK: loop.select: 'select' takes an i1, and two values of one type
loop.func @f(%x: !loop.buffer<f32[N]>) {
  %v = loop.load %x[0] : f32
  %b = loop.select %v, %v, %v : f32, f32
}

// -----

// CHECK: 'remf' takes floats
loop.func @f(%x: !loop.buffer<f32[N]>) {
  %i = loop.index 0 : i64
  %r = loop.remf %i, %i : i64
}

// -----

// CHECK: loop.check: the condition must be i1
loop.func @f(%x: !loop.buffer<f32[N]>) {
  %i = loop.index 0 : i64
  %r = loop.check %i, %i else "no" : i64, i64
}

// -----

// CHECK: loop.prefetch: f32[N] takes 1 indices
loop.func @f(%x: !loop.buffer<f32[N]>) {
  loop.prefetch %x[0, 1]
}

// -----

// CHECK: loop.dot: 'dot' takes i32
loop.func @f(%a: i64) {
  %c = loop.dot %a, %a, %a : i64
}
