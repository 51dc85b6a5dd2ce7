// RUN: %roundtrip

// CHECK: device.kernel @fill[N](%x: !loop.buffer<f32[N]>) grid [#i < N] thread [#thread] grain 16 {
device.kernel @fill(%x: !loop.buffer<f32[N]>) grid [#i < N] thread [#thread] grain 16 {
  // CHECK-NEXT: device.private : !loop.buffer<f32[2, 8]>
  %t = device.private : !loop.buffer<f32[2, 8]>
  // CHECK-NEXT: device.heap : !loop.buffer<f32[#i]>
  %h = device.heap : !loop.buffer<f32[#i]>
  %room = device.private : !loop.buffer<u8[64]>
  // CHECK: device.heap slot 1 or %room : !loop.buffer<f32[#i]>
  %g = device.heap slot 1 or %room : !loop.buffer<f32[#i]>
}

loop.func @main[N]() {
  // CHECK: device.workspace : !loop.buffer<u8[4 * N + 64]>
  %w = device.workspace : !loop.buffer<u8[4 * N + 64]>
  // CHECK-NEXT: device.place %w at 64 : !loop.buffer<f32[N]>
  %x = device.place %w at 64 : !loop.buffer<f32[N]>
  // CHECK-NEXT: device.launch @fill[N](%x)
  device.launch @fill[N](%x)
}
