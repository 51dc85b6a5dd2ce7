// RUN: %invalid

loop.func @f(%x: !loop.buffer<f32[4]>, %d: !loop.buffer<f32[4], in "gpu">) {
  // expected-error @+1 {{the host cannot touch the memory of gpu}}
  %v = loop.load %d[0] : f32
}

// -----

loop.func @f(%x: !loop.buffer<f32[4]>, %d: !loop.buffer<f32[4], in "gpu">) {
  // expected-error @+1 {{the host must wait for it}}
  device.copy async %d, %x : !loop.buffer<f32[4], in "gpu"> -> !loop.buffer<f32[4]>
  %v = loop.load %x[0] : f32
}

// -----

loop.func @f(%x: !loop.buffer<f32[4]>, %d: !loop.buffer<f32[4], in "gpu">) {
  // expected-error @+1 {{a GPU's transfers are async}}
  device.copy %x, %d : !loop.buffer<f32[4]> -> !loop.buffer<f32[4], in "gpu">
}

// -----

device.gpu_kernel @k[N]() grid [#b < N] threads [#t < 64] {
  loop.if [#t < 32] {
    // expected-error @+1 {{may diverge at the loop.if}}
    device.barrier
  }
}

// -----

device.gpu_kernel @k[N]() grid [#b < N] threads [#t < 64] {
  loop.for [#k < #t] {
    // expected-error @+1 {{may diverge at the loop.for}}
    device.barrier
  }
}

// -----

device.gpu_kernel @k[N]() grid [#b < N] threads [#t < 64] {
  %c = arith.constant true
  loop.branch %c {
    // expected-error @+1 {{may diverge at the loop.branch}}
    device.barrier
  }
}

// -----

device.gpu_kernel @k[N]() grid [#b < N] threads [#t < 64] {
  loop.for [#k < N] {
    loop.if [#t < #k] {
      // expected-error @+1 {{loop.break: a thread that leaves here would miss a barrier}}
      loop.break
    }
    device.barrier
  }
}

// -----

device.gpu_kernel @k[N]() grid [#b < N] threads [#t < 64] {
  // expected-error @+1 {{loop.require: a thread that leaves here would miss a barrier}}
  loop.require [#t < N] else "no"
  device.barrier
}

// -----

loop.func @f(%x: !loop.buffer<f32[4]>, %d: !loop.buffer<f32[4], in "gpu">) {
  // expected-error @+1 {{device.barrier: it must be in a device.gpu_kernel}}
  device.barrier
}

// -----

loop.func @f(%x: !loop.buffer<f32[4]>, %d: !loop.buffer<f32[4], in "gpu">) {
  // expected-error @+1 {{device.shared: it must be directly in a device.gpu_kernel}}
  %s = device.shared : !loop.buffer<f32[4]>
}

// -----

device.gpu_kernel @k[N]() grid [#b < N] threads [#t < 64] {
  // expected-error @+1 {{shared memory has a fixed size}}
  %s = device.shared : !loop.buffer<f32[N]>
}

// -----

// expected-error @+1 {{it needs 65536 bytes of shared memory, and opencl has 32768}}
device.gpu_kernel @k[N]() grid [#b < N] threads [#t < 64] {
  %s = device.shared : !loop.buffer<f32[128, 128]>
}

// -----

// expected-error @+1 {{a block has one axis of threads, and from 1 to 1024}}
device.gpu_kernel @k() grid [] threads [#t < 2048] {
}

// -----

// expected-error @+1 {{it has 4294967296 blocks, and a grid at most 2147483647}}
device.gpu_kernel @k() grid [#a < 65536, #b < 65536] threads [#t < 1] {
}

// -----

device.gpu_kernel @k[N]() grid [#b < N] threads [#t < 64] {
}
loop.func @f() {
  // expected-error @+1 {{device.enqueue: it has 2147483648 blocks}}
  device.enqueue @k[2147483648]()
}

// -----

// expected-error @+1 {{the grid depends only on the kernel's symbols}}
device.gpu_kernel @k[N]() grid [#a < N, #b < #a] threads [#t < 1] {
}

// -----

// expected-error @+1 {{its buffers must all be in "gpu"}}
device.gpu_kernel @k(%x: !loop.buffer<f32[4]>, %d: !loop.buffer<f32[4], in "gpu">) grid [] threads [#t < 1] {
}

// -----

device.gpu_kernel @k[N]() grid [#b < N] threads [#t < 64] {
  // expected-error @+1 {{loop.alloc: it cannot be in a GPU kernel}}
  %t = loop.alloc : !loop.buffer<f32[4]>
}

// -----

loop.func @f[N]() {
  // expected-error @+1 {{a loop over threads has fixed extents}}
  loop.for thread [#t < N] {
  }
}
