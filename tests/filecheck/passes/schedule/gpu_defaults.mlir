// RUN: lamina-opt %s -p 'lamina-target{target=opencl},loop-schedule' | filecheck %s

loop.func @main(%a: !loop.buffer<f32[64, 64]>, %b: !loop.buffer<f32[64, 64]>, %c: !loop.buffer<f32[64]>) {
  // Neighbouring threads write neighbouring elements.
  // CHECK: [fuse(#i, #j), split(#i_j, 256), bind(#i_j.o, block), bind(#i_j.i, thread)]
  loop.group {
    loop.compute %b[#i, #j] {
      %v = loop.load %a[#j, #i] : f32
      loop.yield %v : f32
    }
  }
  // A warp shares each row.
  // CHECK: [split(#i, 8), split(#k, 32), reorder(#i.o, #i.i, #k.i, #k.o), bind(#i.o, block), bind(#i.i, thread), bind(#k.i, thread)]
  loop.group {
    loop.compute %c[#i] {
      %sum = loop.reduce addf [#k < 64] : f32 {
        %v = loop.load %a[#i, #k] : f32
        loop.yield %v : f32
      }
      loop.yield %sum : f32
    }
  }
  // CHECK: bind(#i.i.o, thread), bind(#j.i.o, thread), unroll(#k.i), unroll(#i.i.i), unroll(#j.i.i), cache_read(0, #k.o), prefetch(0, #k.o, 1)]
  loop.group {
    loop.compute %b[#i, #j] {
      %sum = loop.reduce addf [#k < 64] : f32 {
        %x = loop.load %a[#i, #k] : f32
        %y = loop.load %a[#k, #j] : f32
        %term = arith.mulf %x, %y : f32
        loop.yield %term : f32
      }
      loop.yield %sum : f32
    }
  }
}
