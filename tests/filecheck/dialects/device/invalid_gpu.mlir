// RUN: %invalid | filecheck %s

// CHECK: the host cannot touch the memory of gpu
loop.func @f(%x: !loop.buffer<f32[4]>, %d: !loop.buffer<f32[4], in "gpu">) {
  %v = loop.load %d[0] : f32
}

// -----

// CHECK: the host must wait for it
loop.func @f(%x: !loop.buffer<f32[4]>, %d: !loop.buffer<f32[4], in "gpu">) {
  device.copy async %d, %x : !loop.buffer<f32[4], in "gpu"> -> !loop.buffer<f32[4]>
  %v = loop.load %x[0] : f32
}

// -----

// CHECK: a GPU's transfers are async
loop.func @f(%x: !loop.buffer<f32[4]>, %d: !loop.buffer<f32[4], in "gpu">) {
  device.copy %x, %d : !loop.buffer<f32[4]> -> !loop.buffer<f32[4], in "gpu">
}

// -----

// CHECK: may diverge at the loop.if
device.gpu_kernel @k[N]() grid [#b < N] threads [#t < 64] {
  loop.if [#t < 32] {
    device.barrier
  }
}

// -----

// CHECK: may diverge at the loop.for
device.gpu_kernel @k[N]() grid [#b < N] threads [#t < 64] {
  loop.for [#k < #t] {
    device.barrier
  }
}

// -----

// CHECK: may diverge at the loop.branch
device.gpu_kernel @k[N]() grid [#b < N] threads [#t < 64] {
  %c = arith.constant true
  loop.branch %c {
    device.barrier
  }
}

// -----

// CHECK: loop.break: a thread that leaves here would miss a barrier
device.gpu_kernel @k[N]() grid [#b < N] threads [#t < 64] {
  loop.for [#k < N] {
    loop.if [#t < #k] {
      loop.break
    }
    device.barrier
  }
}

// -----

// CHECK: loop.require: a thread that leaves here would miss a barrier
device.gpu_kernel @k[N]() grid [#b < N] threads [#t < 64] {
  loop.require [#t < N] else "no"
  device.barrier
}

// -----

// CHECK: device.barrier: it must be in a device.gpu_kernel
loop.func @f(%x: !loop.buffer<f32[4]>, %d: !loop.buffer<f32[4], in "gpu">) {
  device.barrier
}

// -----

// CHECK: device.shared: it must be directly in a device.gpu_kernel
loop.func @f(%x: !loop.buffer<f32[4]>, %d: !loop.buffer<f32[4], in "gpu">) {
  %s = device.shared : !loop.buffer<f32[4]>
}

// -----

// CHECK: shared memory has a fixed size
device.gpu_kernel @k[N]() grid [#b < N] threads [#t < 64] {
  %s = device.shared : !loop.buffer<f32[N]>
}

// -----

// CHECK: it needs 65536 bytes of shared memory, and opencl has 32768
device.gpu_kernel @k[N]() grid [#b < N] threads [#t < 64] {
  %s = device.shared : !loop.buffer<f32[128, 128]>
}

// -----

// CHECK: a block has one axis of threads, and from 1 to 1024
device.gpu_kernel @k() grid [] threads [#t < 2048] {
}

// -----

// CHECK: it has 4294967296 blocks, and a grid at most 2147483647
device.gpu_kernel @k() grid [#a < 65536, #b < 65536] threads [#t < 1] {
}

// -----

// CHECK: device.enqueue: it has 2147483648 blocks
device.gpu_kernel @k[N]() grid [#b < N] threads [#t < 64] {
}
loop.func @f() {
  device.enqueue @k[2147483648]()
}

// -----

// CHECK: the grid depends only on the kernel's symbols
device.gpu_kernel @k[N]() grid [#a < N, #b < #a] threads [#t < 1] {
}

// -----

// CHECK: its buffers must all be in "gpu"
device.gpu_kernel @k(%x: !loop.buffer<f32[4]>, %d: !loop.buffer<f32[4], in "gpu">) grid [] threads [#t < 1] {
}

// -----

// CHECK: loop.alloc: it cannot be in a GPU kernel
device.gpu_kernel @k[N]() grid [#b < N] threads [#t < 64] {
  %t = loop.alloc : !loop.buffer<f32[4]>
}

// -----

// CHECK: a loop over threads has fixed extents
loop.func @f[N]() {
  loop.for thread [#t < N] {
  }
}
