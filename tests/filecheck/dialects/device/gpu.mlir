// RUN: %roundtrip

// CHECK: device.gpu_kernel @reverse[N](%x: !loop.buffer<f32[N, 64], in "gpu">) grid [#row < N] threads [#thread < 64] {
device.gpu_kernel @reverse(%x: !loop.buffer<f32[N, 64], in "gpu">) grid [#row < N] threads [#thread < 64] {
  // CHECK-NEXT: device.shared : !loop.buffer<f32[64]>
  %tile = device.shared : !loop.buffer<f32[64]>
  %mine = loop.load %x[#row, #thread] : f32
  loop.store %mine, %tile[#thread]
  loop.if [#row >= 1] {
    // CHECK: device.barrier
    device.barrier
    %other = loop.load %tile[63 - #thread] : f32
    loop.store %other, %x[#row, #thread]
  }
}

loop.func @main(%x: !loop.buffer<f32[N, 64]>) {
  %twin = loop.alloc : !loop.buffer<f32[N, 64], in "gpu">
  // CHECK: device.copy async %x, %twin
  device.copy async %x, %twin : !loop.buffer<f32[N, 64]> -> !loop.buffer<f32[N, 64], in "gpu">
  // CHECK-NEXT: device.enqueue @reverse[N](%twin)
  device.enqueue @reverse[N](%twin)
  device.copy async %twin, %x : !loop.buffer<f32[N, 64], in "gpu"> -> !loop.buffer<f32[N, 64]>
  // CHECK: device.wait
  device.wait
}
