// RUN: lamina-opt %s -p 'lamina-target{target=opencl},gpu-choose' | filecheck %s

loop.func @main(%x: !loop.buffer<i64[N]>) {
  // CHECK: loop.for block [#i.block < (N + 127) floordiv 128]
  // CHECK-NEXT: loop.for thread [#i.thread < 128]
  // CHECK-NEXT: loop.if [128 * #i.block + #i.thread < N]
  loop.for parallel [#i < N] {
    %i = loop.index #i : i64
    loop.store %i, %x[#i]
  }
  // No thread has room for a buffer of any length.
  // CHECK: loop.for parallel [#j < N]
  loop.for parallel [#j < N] {
    %row = loop.alloc : !loop.buffer<i64[N]>
    // A group there gets the host's schedule.
    // CHECK: loop.group schedule [{{.*}}vectorize
    loop.group {
      loop.compute %row[#k] {
        %k = loop.index #k : i64
        loop.yield %k : i64
      }
    }
  }
}
