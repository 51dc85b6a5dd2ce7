// RUN: lamina-opt %s -p device-place-transfers | filecheck %s

// CHECK: device.function @r({{.*}}!loop.buffer<f32[2], in "acc">
device.function @r(%a: !loop.buffer<f32[2]>, %b: !loop.buffer<f32[2]>, %c: !loop.buffer<f32[2]>) attributes {backend = "acc", writes = 1, memory} {}

// The input goes once, the constant is resident, and only the result comes back.
// CHECK: loop.func @main
// CHECK: device.copy %x, [[X:%.*]] :
// CHECK: [[W:%.*]] = device.resident %w slot 0
// CHECK: device.call @r([[X]], [[W]], [[T:%.*]])
// CHECK-NOT: device.copy
// CHECK: device.call @r([[X]], [[T]], [[Y:%.*]])
// CHECK-NEXT: device.copy [[Y]], %y
loop.func @main(%x: !loop.buffer<f32[2]>, %y: !loop.buffer<f32[2]>) {
  %w = loop.constant f32[2] [1.0, 2.0]
  %plain = loop.view %w : !loop.buffer<f32[2]>
  %t = loop.alloc : !loop.buffer<f32[2]>
  loop.call @r(%x, %plain, %t)
  loop.call @r(%x, %t, %y)
}
