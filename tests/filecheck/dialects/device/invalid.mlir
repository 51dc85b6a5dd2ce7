// RUN: %invalid

// expected-error @+1 {{the grid and the grain depend only on the kernel's symbols}}
device.kernel @k(%x: !loop.buffer<f32[N]>) grid [#i < N, #j < #i] thread [#t] grain 1 {
}

// -----

// expected-error @+1 {{a kernel binds one thread number}}
device.kernel @k(%x: !loop.buffer<f32[N]>) grid [#i < N] thread [] grain 1 {
}

// -----

// expected-error @+1 {{a kernel cannot launch another}}
device.kernel @k(%x: !loop.buffer<f32[N]>) grid [#i < N] thread [#t] grain 1 {
  device.launch @k[N](%x)
}

// -----

loop.func @f(%x: !loop.buffer<f32[N]>) {
  // expected-error @+1 {{it cannot call @f, which is a loop.func}}
  device.launch @f[N](%x)
}

// -----

device.kernel @k(%x: !loop.buffer<f32[N]>) grid [#i < N] thread [#t] grain 1 {
  // expected-error @+1 {{private memory has a fixed size}}
  %t = device.private : !loop.buffer<f32[N]>
}

// -----

loop.func @f(%x: !loop.buffer<f32[N]>) {
  %v = loop.load %x[0] : f32
  // expected-error @+1 {{it must be the first op of the entry function}}
  %w = device.workspace : !loop.buffer<u8[N]>
}

// -----

loop.func @f(%x: !loop.buffer<f32[N]>) {
  // expected-error @+1 {{an arena is a row of u8}}
  %t = device.place %x at 0 : !loop.buffer<f32[1]>
}
