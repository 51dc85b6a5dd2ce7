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
