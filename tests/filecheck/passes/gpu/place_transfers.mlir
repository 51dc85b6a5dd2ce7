// RUN: lamina-opt %s -p gpu-place-transfers | filecheck %s

// CHECK: device.gpu_kernel @move({{.*}}, in "gpu">, {{.*}}, in "gpu">)
device.gpu_kernel @move(%from: !loop.buffer<f32[2]>, %to: !loop.buffer<f32[2]>) grid [] threads [#t < 2] {
  %v = loop.load %from[#t] : f32
  loop.store %v, %to[#t]
}

// Only the GPU touches %x and %t, so they live there alone.
// CHECK: loop.func @main(%x: !loop.buffer<f32[2], in "gpu">, %y: !loop.buffer<f32[2]>)
loop.func @main(%x: !loop.buffer<f32[2]>, %y: !loop.buffer<f32[2]>) attributes {inputs = ["x"], outputs = ["y"]} {
  // CHECK-NEXT: [[Y:%.*]] = loop.alloc : !loop.buffer<f32[2], in "gpu">
  // CHECK-NEXT: %t = loop.alloc : !loop.buffer<f32[2], in "gpu">
  %t = loop.alloc : !loop.buffer<f32[2]>
  // CHECK-NEXT: device.enqueue @move(%x, %t)
  device.enqueue @move(%x, %t)
  // CHECK-NEXT: device.enqueue @move(%t, [[Y]])
  device.enqueue @move(%t, %y)
  // Both sides write %y in the loop, so each iteration starts and ends with it on the host.
  // CHECK-NEXT: device.copy async [[Y]], %y
  // CHECK-NEXT: device.wait
  // CHECK-NEXT: loop.for
  loop.for [#i < 3] {
    %v = loop.load %y[0] : f32
    // CHECK: loop.store
    loop.store %v, %y[1]
    // CHECK-NEXT: device.copy async %y, [[Y]]
    // CHECK-NEXT: device.enqueue @move(%x, [[Y]])
    device.enqueue @move(%x, %y)
    // CHECK-NEXT: device.copy async [[Y]], %y
    // CHECK-NEXT: device.wait
  }
  // CHECK-NOT: device.copy
}
