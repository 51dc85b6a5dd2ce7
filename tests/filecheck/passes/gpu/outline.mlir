// RUN: lamina-opt %s -p 'lamina-target{target=opencl},gpu-outline' | filecheck %s

// CHECK: device.gpu_kernel @grid0[M, N]({{.*}}) grid [#row < M] threads [#thread < 32]
// Another thread reads the tile, so it is shared. Each thread has its own element of the other.
// CHECK-NEXT: [[TILE:%.*]] = device.shared : !loop.buffer<f32[32]>
// CHECK-NEXT: [[OWN:%.*]] = device.private : !loop.buffer<f32[]>
// CHECK-NEXT: loop.for [#k < N]
// CHECK-NEXT: device.barrier
// CHECK: loop.store {{.*}}, [[TILE]][#thread]
// CHECK-NEXT: device.barrier
// CHECK-NEXT: loop.if [#thread <= 7]
// CHECK: loop.store {{.*}}, [[OWN]][]
// One thread runs what is outside the threads' loops. It only reads the tile, as the last nest did.
// CHECK-NOT: device.barrier
// CHECK: loop.if [#thread <= 0]
// CHECK: loop.func @main
// CHECK-NEXT: loop.require [M <= 2147483647]
// CHECK-NEXT: device.enqueue @grid0[M, N](%x, %y)
loop.func @main(%x: !loop.buffer<f32[M, N, 32]>, %y: !loop.buffer<f32[M]>) {
  loop.for block [#row < M] {
    %tile = loop.alloc : !loop.buffer<f32[32]>
    %own = loop.alloc : !loop.buffer<f32[2, 4]>
    loop.for [#k < N] {
      loop.for thread [#t < 32] {
        %v = loop.load %x[#row, #k, #t] : f32
        loop.store %v, %tile[#t]
      }
      loop.for thread [#a < 2, #b < 4] {
        %v = loop.load %tile[16 * #a + #b] : f32
        loop.store %v, %own[#a, #b]
      }
    }
    %first = loop.load %tile[0] : f32
    loop.store %first, %y[#row]
  }
}
