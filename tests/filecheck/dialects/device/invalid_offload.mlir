// RUN: %invalid | filecheck %s

// CHECK: property 'backend' expected
device.function @r() {}

// -----

// CHECK: the host cannot touch the memory of acc
loop.func @f(%x: !loop.buffer<f32[2]>, %d: !loop.buffer<f32[2], in "acc">) {
  %v = loop.load %d[0] : f32
}

// -----

// CHECK: a view is in its source's memory
loop.func @f(%x: !loop.buffer<f32[2]>, %d: !loop.buffer<f32[2], in "acc">) {
  %v = loop.view %d : !loop.buffer<f32[2]>
}

// -----

// CHECK: it writes to a device from the host, or to the host from one
loop.func @f(%x: !loop.buffer<f32[2]>, %d: !loop.buffer<f32[2], in "acc">) {
  device.copy %x, %x : !loop.buffer<f32[2]> -> !loop.buffer<f32[2]>
}

// -----

// CHECK: it takes a constant of the host
loop.func @f(%x: !loop.buffer<f32[2]>, %d: !loop.buffer<f32[2], in "acc">) {
  %r = device.resident %x slot 0 : !loop.buffer<f32[2]> -> !loop.buffer<f32[2], in "acc">
}

// -----

// CHECK: it cannot call @f, which is a loop.func
loop.func @f(%x: !loop.buffer<f32[2]>, %d: !loop.buffer<f32[2], in "acc">) {
  device.call @f(%x, %d)
}

// -----

// CHECK: device.heap: its strides must leave no gaps
loop.func @f(%x: !loop.buffer<f32[2]>, %d: !loop.buffer<f32[2], in "acc">) {
  %h = device.heap : !loop.buffer<f32[2], strides [2]>
}
