// RUN: lamina-opt %s -p 'lamina-target{target=opencl}' -t asm | filecheck %s

// CHECK: __kernel __attribute__((reqd_work_group_size(GROUP(64), 1, 1)))
// CHECK-NEXT: void lamina_reverse(__global int *status, int64_t N_, __global char *memory0, int64_t offset0)
// CHECK: __local float shared_[64];
// A thread that fails still meets the barrier.
// CHECK: if (!*status) *status = {{[0-9]+}}; goto [[AFTER:[a-z_]+]];
// CHECK: [[AFTER]]:;
// CHECK-NEXT: }
// CHECK-NEXT: barrier(
device.gpu_kernel @reverse(%x: !loop.buffer<f32[N, 64], in "gpu">) grid [#row < N] threads [#t < 64] {
  %tile = device.shared : !loop.buffer<f32[64]>
  loop.scope {
    loop.require [#t < N] else "too short"
    %mine = loop.load %x[#row, #t] : f32
    loop.store %mine, %tile[#t]
  }
  device.barrier
  %other = loop.load %tile[63 - #t] : f32
  loop.store %other, %x[#row, #t]
}

loop.func @main(%x: !loop.buffer<f32[N, 64], in "gpu">) attributes {inputs = ["x"], written = ["x"]} {
  device.enqueue @reverse[N](%x)
}
