// RUN: lamina-opt %s -p 'lamina-target{target="cuda:sm_90"}' -t asm | filecheck %s

// CHECK: .target sm_90
// CHECK: .visible .entry lamina_reverse(
// CHECK: .reqntid 64
// CHECK: .shared .align 16 .b8 lamina_reverse_shared0[256];
// CHECK: st.shared
// CHECK: bar.sync
// CHECK: ld.shared
// CHECK: st.global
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
