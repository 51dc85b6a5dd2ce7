// RUN: %roundtrip

// CHECK: device.function @r[N]({{.*}}: !loop.buffer<f32[N], in "acc">) attributes {backend = "acc"}
device.function @r(%a: !loop.buffer<f32[N], in "acc">) attributes {backend = "acc"} {}

loop.func @main(%x: !loop.buffer<f32[2]>) {
  %w = loop.constant f32[2] [1.0, 2.0]
  // CHECK: device.resident %w slot 3 : !loop.buffer<f32[2], constant> -> !loop.buffer<f32[2], in "acc">
  %d = device.resident %w slot 3 : !loop.buffer<f32[2], constant> -> !loop.buffer<f32[2], in "acc">
  // CHECK-NEXT: device.call @r[2](%d)
  device.call @r[2](%d)
  // CHECK-NEXT: device.copy %d, %x : !loop.buffer<f32[2], in "acc"> -> !loop.buffer<f32[2]>
  device.copy %d, %x : !loop.buffer<f32[2], in "acc"> -> !loop.buffer<f32[2]>
}
