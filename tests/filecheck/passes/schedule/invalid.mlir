// RUN: %invalid -p loop-apply-schedules

loop.func @f(%y: !loop.buffer<f32[N]>) {
  // expected-error @+1 {{polish(#i): the steps are}}
  loop.group schedule [polish(#i)] {
    loop.compute %y[#i] {
      %one = arith.constant 1.0 : f32
      loop.yield %one : f32
    }
  }
}

// -----

loop.func @f(%y: !loop.buffer<f32[N]>) {
  // expected-error @+1 {{unroll(#z): there is no loop #z; the loops are #i}}
  loop.group schedule [unroll(#z)] {
    loop.compute %y[#i] {
      %one = arith.constant 1.0 : f32
      loop.yield %one : f32
    }
  }
}

// -----

loop.func @f(%y: !loop.buffer<f32[N]>) {
  // expected-error @+1 {{split(#i, 0): the factor must be positive}}
  loop.group schedule [split(#i, 0)] {
    loop.compute %y[#i] {
      %one = arith.constant 1.0 : f32
      loop.yield %one : f32
    }
  }
}

// -----

loop.func @f(%y: !loop.buffer<f32[N]>) {
  // expected-error @+1 {{vectorize(#i): its extent is N}}
  loop.group schedule [vectorize(#i)] {
    loop.compute %y[#i] {
      %one = arith.constant 1.0 : f32
      loop.yield %one : f32
    }
  }
}

// -----

loop.func @f(%y: !loop.buffer<f32[N]>) {
  // expected-error @+1 {{fuse(#i.o, #i.i): a loop has a tail}}
  loop.group schedule [split(#i, 4), fuse(#i.o, #i.i)] {
    loop.compute %y[#i] {
      %one = arith.constant 1.0 : f32
      loop.yield %one : f32
    }
  }
}

// -----

loop.func @f(%a: !loop.buffer<f32[M, K]>, %b: !loop.buffer<f32[K, 8]>, %c: !loop.buffer<f32[M, 8]>) {
  // expected-error @+1 {{vectorize(#j): it must be the innermost loop}}
  loop.group schedule [vectorize(#j)] {
    loop.compute %c[#i, #j] {
      %sum = loop.reduce addf [#k < K] : f32 {
        %x = loop.load %a[#i, #k] : f32
        %y = loop.load %b[#k, #j] : f32
        %xy = arith.mulf %x, %y : f32
        loop.yield %xy : f32
      }
      loop.yield %sum : f32
    }
  }
}

// -----

loop.func @f(%a: !loop.buffer<f32[M, K]>, %b: !loop.buffer<f32[K, 8]>, %c: !loop.buffer<f32[M, 8]>) {
  // expected-error @+1 {{parallel(#k): threads would race}}
  loop.group schedule [parallel(#k)] {
    loop.compute %c[#i, #j] {
      %sum = loop.reduce addf [#k < K] : f32 {
        %x = loop.load %a[#i, #k] : f32
        %y = loop.load %b[#k, #j] : f32
        %xy = arith.mulf %x, %y : f32
        loop.yield %xy : f32
      }
      loop.yield %sum : f32
    }
  }
}

// -----

loop.func @f(%a: !loop.buffer<f32[M, K]>, %b: !loop.buffer<f32[K, 8]>, %c: !loop.buffer<f32[M, 8]>) {
  // expected-error @+1 {{pack(1): the operand is not constant}}
  loop.group schedule [pack(1)] {
    loop.compute %c[#i, #j] {
      %sum = loop.reduce addf [#k < K] : f32 {
        %x = loop.load %a[#i, #k] : f32
        %y = loop.load %b[#k, #j] : f32
        %xy = arith.mulf %x, %y : f32
        loop.yield %xy : f32
      }
      loop.yield %sum : f32
    }
  }
}

// -----

loop.func @f(%x: !loop.buffer<f32[8, N]>, %y: !loop.buffer<f32[8, N]>) {
  // expected-error @+1 {{compute_at(#i): a stage reads what another iteration of the loop writes}}
  loop.group schedule [compute_at(#i)] {
    %t = loop.alloc : !loop.buffer<f32[8, N]>
    loop.compute %t[#i, #j] {
      %e = loop.load %x[#i, #j] : f32
      loop.yield %e : f32
    }
    loop.compute %y[#i, #l] {
      %e = loop.load %t[7 - #i, #l] : f32
      loop.yield %e : f32
    }
  }
}

// -----

loop.func @f(%a: !loop.buffer<i32[16, 32]>, %b: !loop.buffer<i32[32, 8]>, %c: !loop.buffer<i32[16, 8]>) {
  // expected-error @+1 {{multiply_tiles(): each factor must be packed, or else be stored by cache_factor}}
  loop.group schedule [split(#k, 16), reorder(#k.o, #i, #k.i, #j), multiply_tiles()] {
    loop.compute %c[#i, #j] {
      %sum = loop.reduce addi [#k < 32] : i32 {
        %x = loop.load %a[#i, #k] : i32
        %y = loop.load %b[#k, #j] : i32
        %zero = arith.constant 0 : i32
        %term = loop.dot %x, %y, %zero : i32
        loop.yield %term : i32
      }
      loop.yield %sum : i32
    }
  }
}

// -----

loop.func @f(%y: !loop.buffer<f32[N]>) {
  // expected-error @+1 {{multiply_tiles(): it takes one stage, which sums loop.dot}}
  loop.group schedule [multiply_tiles()] {
    loop.compute %y[#i] {
      %one = arith.constant 1.0 : f32
      loop.yield %one : f32
    }
  }
}
