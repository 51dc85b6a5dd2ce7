// RUN: %invalid | filecheck %s

// CHECK: the grid and the grain depend only on the kernel's symbols
device.kernel @k(%x: !loop.buffer<f32[N]>) grid [#i < N, #j < #i] thread [#t] grain 1 {
}

// -----

// CHECK: a kernel binds one thread number
device.kernel @k(%x: !loop.buffer<f32[N]>) grid [#i < N] thread [] grain 1 {
}

// -----

// CHECK: a kernel cannot launch another
device.kernel @k(%x: !loop.buffer<f32[N]>) grid [#i < N] thread [#t] grain 1 {
  device.launch @k[N](%x)
}

// -----

// CHECK: it cannot call @f, which is a loop.func
loop.func @f(%x: !loop.buffer<f32[N]>) {
  device.launch @f[N](%x)
}

// -----

// CHECK: private memory has a fixed size
device.kernel @k(%x: !loop.buffer<f32[N]>) grid [#i < N] thread [#t] grain 1 {
  %t = device.private : !loop.buffer<f32[N]>
}

// -----

// CHECK: it must be the first op of the entry function
loop.func @f(%x: !loop.buffer<f32[N]>) {
  %v = loop.load %x[0] : f32
  %w = device.workspace : !loop.buffer<u8[N]>
}

// -----

// CHECK: an arena is a row of u8
loop.func @f(%x: !loop.buffer<f32[N]>) {
  %t = device.place %x at 0 : !loop.buffer<f32[1]>
}
