// RUN: lamina-opt %s -p loop-apply-schedules | filecheck %s

// CHECK-LABEL: @split_with_a_tail
// CHECK-NEXT: loop.for [#i.o < (N + 3) floordiv 4] {
// CHECK-NEXT: loop.for [#i.i < min({{.*}})] {
// CHECK: loop.store {{.*}}, %y[#i.i + 4 * #i.o]
loop.func @split_with_a_tail(%y: !loop.buffer<f32[N]>) {
  loop.group schedule [split(#i, 4)] {
    loop.compute %y[#i] {
      %one = arith.constant 1.0 : f32
      loop.yield %one : f32
    }
  }
}

// CHECK-LABEL: @a_vector_tail_is_masked
// CHECK: loop.if
// CHECK-NEXT: loop.for vectorize [#i.i < 4]
// CHECK: } else {
// CHECK: loop.store {{.*}} if [#i.i + 4 * #i.o < N]
loop.func @a_vector_tail_is_masked(%y: !loop.buffer<f32[N]>) {
  loop.group schedule [split(#i, 4), vectorize(#i.i)] {
    loop.compute %y[#i] {
      %one = arith.constant 1.0 : f32
      loop.yield %one : f32
    }
  }
}

// CHECK-LABEL: @fuse_and_parallel
// CHECK-NEXT: loop.for parallel [#i_j < 3 * N] {
loop.func @fuse_and_parallel(%y: !loop.buffer<f32[N, 3]>) {
  loop.group schedule [fuse(#i, #j), parallel(#i_j)] {
    loop.compute %y[#i, #j] {
      %one = arith.constant 1.0 : f32
      loop.yield %one : f32
    }
  }
}

// CHECK-LABEL: @reorder_and_unroll
// CHECK-NEXT: loop.for unroll [#j < 3] {
// CHECK-NEXT: loop.for [#i < N] {
loop.func @reorder_and_unroll(%y: !loop.buffer<f32[N, 3]>) {
  loop.group schedule [reorder(#j, #i), unroll(#j)] {
    loop.compute %y[#i, #j] {
      %one = arith.constant 1.0 : f32
      loop.yield %one : f32
    }
  }
}

// CHECK-LABEL: @variants
// CHECK-NEXT: loop.if [N >= 100] {
// CHECK-NEXT: loop.for parallel
// CHECK: } else {
// CHECK-NEXT: loop.for [#i < N]
loop.func @variants(%y: !loop.buffer<f32[N]>) {
  loop.group schedule [parallel(#i)] if [N >= 100] else [] {
    loop.compute %y[#i] {
      %one = arith.constant 1.0 : f32
      loop.yield %one : f32
    }
  }
}

// CHECK-LABEL: @compute_at
// CHECK-NEXT: loop.for [#i < 8] {
// CHECK-NEXT: loop.alloc : !loop.buffer<f32[N]>
loop.func @compute_at(%x: !loop.buffer<f32[8, N]>, %y: !loop.buffer<f32[8, N]>) {
  loop.group schedule [compute_at(#i)] {
    %t = loop.alloc : !loop.buffer<f32[8, N]>
    loop.compute %t[#i, #j] {
      %e = loop.load %x[#i, #j] : f32
      loop.yield %e : f32
    }
    loop.compute %y[#i, #l] {
      %e = loop.load %t[#i, #l] : f32
      loop.yield %e : f32
    }
  }
}

// CHECK-LABEL: @cache_read
// CHECK-NEXT: loop.for [#j < 8] {
// CHECK-NEXT: [[COLUMN:%.*]] = loop.alloc : !loop.buffer<f32[K]>
// CHECK: loop.load [[COLUMN]][#k + 256 * #k.block]
loop.func @cache_read(%a: !loop.buffer<f32[M, K]>, %b: !loop.buffer<f32[K, 8]>, %c: !loop.buffer<f32[M, 8]>) {
  loop.group schedule [reorder(#j, #i), cache_read(1, #j)] {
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

// CHECK-LABEL: @cache_write
// CHECK: loop.for [#k.o <
// CHECK-NEXT: [[PART:%.*]] = loop.alloc : !loop.buffer<f32[]>
// CHECK: loop.for [#k.i
// CHECK: loop.store {{.*}}, [[PART]][]
// CHECK: arith.addf
loop.func @cache_write(%a: !loop.buffer<f32[M, K]>, %b: !loop.buffer<f32[K, 8]>, %c: !loop.buffer<f32[M, 8]>) {
  loop.group schedule [split(#k, 64), cache_write(#k.i)] {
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

// CHECK-LABEL: @pack
// CHECK-NEXT: [[PACKED:%.*]] = loop.pack [#j, #k] : !loop.buffer<f32[8, 4], constant>
// CHECK: loop.load [[PACKED]][#j, #k]
loop.func @pack(%a: !loop.buffer<f32[M, 4]>, %b: !loop.buffer<f32[4, 8], constant>, %c: !loop.buffer<f32[M, 8]>) {
  loop.group schedule [pack(1)] {
    loop.compute %c[#i, #j] {
      %sum = loop.reduce addf [#k < 4] : f32 {
        %x = loop.load %a[#i, #k] : f32
        %y = loop.load %b[#k, #j] : f32
        %xy = arith.mulf %x, %y : f32
        loop.yield %xy : f32
      }
      loop.yield %sum : f32
    }
  }
}

// CHECK-LABEL: @tile
// CHECK-NEXT: loop.for [#i.o < 2
// CHECK: #j.o < 4
// CHECK: #i.i < 4
// CHECK: #j.i < 2
loop.func @tile(%y: !loop.buffer<f32[8, 8]>) {
  loop.group schedule [tile(#i, #j, 4, 2)] {
    loop.compute %y[#i, #j] {
      %one = arith.constant 1.0 : f32
      loop.yield %one : f32
    }
  }
}

// CHECK-LABEL: @rfactor
// CHECK: [[PARTS:%.*]] = loop.alloc : !loop.buffer<f32[4, M]>
// CHECK: loop.for parallel [#k.i < 4
// CHECK: loop.load [[PARTS]][#k.i.r, #i.r]
loop.func @rfactor(%x: !loop.buffer<f32[M, K]>, %y: !loop.buffer<f32[M]>) {
  loop.group schedule [split(#k, 4), rfactor(#k.i), reorder(#k.i, #i, #k.o), parallel(#k.i)] {
    loop.compute %y[#i] {
      %sum = loop.reduce addf [#k < K] : f32 {
        %e = loop.load %x[#i, #k] : f32
        loop.yield %e : f32
      }
      loop.yield %sum : f32
    }
  }
}

// CHECK-LABEL: @prefetch
// CHECK: loop.prefetch %x[#i, #k + 256 * #k.block + 16]
loop.func @prefetch(%x: !loop.buffer<f32[M, K]>, %y: !loop.buffer<f32[M]>) {
  loop.group schedule [prefetch(0, #k, 16)] {
    loop.compute %y[#i] {
      %sum = loop.reduce addf [#k < K] : f32 {
        %e = loop.load %x[#i, #k] : f32
        loop.yield %e : f32
      }
      loop.yield %sum : f32
    }
  }
}

// CHECK-LABEL: @a_scalar_is_loaded_once
// CHECK-NEXT: [[S:%.*]] = loop.load %s[] : f32
// CHECK-NEXT: loop.for [#i < N] {
// CHECK-NEXT: math.sqrt [[S]]
loop.func @a_scalar_is_loaded_once(%y: !loop.buffer<f32[N]>, %s: !loop.buffer<f32[]>) {
  loop.group {
    loop.compute %y[#i] {
      %square = loop.load %s[] : f32
      %root = math.sqrt %square : f32
      loop.yield %root : f32
    }
  }
}
