// RUN: lamina-opt %s -p 'lamina-target{target="x86_64-linux-gnu:x86-64-v3"},loop-choose-lanes' | filecheck %s

// CHECK-LABEL: @each_lane_has_a_sum
// CHECK-NEXT: loop.for parallel [#i.task < {{.*}}] {
// CHECK-NEXT: loop.if [#i.task < N floordiv 4] {
// CHECK-NEXT: [[SUMS:%.*]] = loop.alloc : !loop.buffer<f64[4]>
// CHECK-NEXT: loop.for vectorize [#i.lane < 4] {
// CHECK: loop.for [#j < N] {
// CHECK-NEXT: loop.load [[SUMS]][#i.lane]
// CHECK: } else {
// CHECK-NEXT: loop.alloc : !loop.buffer<f64[]>
loop.func @each_lane_has_a_sum[N](%x: !loop.buffer<f64[N, N]>, %y: !loop.buffer<f64[N]>) {
  loop.for parallel [#i < N] {
    %sum = loop.alloc : !loop.buffer<f64[]>
    %start = loop.load %y[#i] : f64
    loop.store %start, %sum[]
    loop.for [#j < N] {
      %old = loop.load %sum[] : f64
      %term = loop.load %x[#j, #i] : f64
      %new = arith.addf %old, %term : f64
      loop.store %new, %sum[]
    }
    %total = loop.load %sum[] : f64
    loop.store %total, %y[#i]
  }
}

// CHECK-LABEL: @lanes_would_gather
// CHECK-NOT: vectorize
loop.func @lanes_would_gather[N](%x: !loop.buffer<f64[N, N]>, %y: !loop.buffer<f64[N]>) {
  loop.for parallel [#i < N] {
    %sum = loop.alloc : !loop.buffer<f64[]>
    %start = loop.load %y[#i] : f64
    loop.store %start, %sum[]
    loop.for [#j < N] {
      %old = loop.load %sum[] : f64
      %term = loop.load %x[#i, #j] : f64
      %new = arith.addf %old, %term : f64
      loop.store %new, %sum[]
    }
    %total = loop.load %sum[] : f64
    loop.store %total, %y[#i]
  }
}

// CHECK-LABEL: @only_parallel_loops_call_it
// CHECK-NEXT: loop.for [#j.task < {{.*}}] {
// CHECK: loop.for vectorize [#j.lane < 4] {
loop.func @only_parallel_loops_call_it[N](%x: !loop.buffer<f64[N]>) {
  loop.for parallel [#j < N] {
    %old = loop.load %x[#j] : f64
    %new = arith.addf %old, %old : f64
    loop.store %new, %x[#j]
  }
}

loop.func @caller[N](%x: !loop.buffer<f64[N, N]>) {
  loop.for parallel [#i < N] {
    %row = loop.view %x offset #i * N : !loop.buffer<f64[N]>
    loop.call @only_parallel_loops_call_it[N](%row)
  }
}
