// RUN: lamina-opt %s -p loop-outline | filecheck %s

// CHECK: loop.func @kernel0[N]({{.*}}) attributes {kernel, copy}
// CHECK-NOT: @kernel1
// CHECK: loop.func @main
// CHECK-NEXT: loop.call @kernel0[N](%y, %x)
// CHECK-NEXT: loop.call @kernel0[N](%z, %y)
loop.func @main(%x: !loop.buffer<f32[N]>, %y: !loop.buffer<f32[N]>, %z: !loop.buffer<f32[N]>) {
  loop.group {
    loop.compute %y[#i] {
      %e = loop.load %x[#i] : f32
      loop.yield %e : f32
    }
  }
  loop.group {
    loop.compute %z[#i] {
      %e = loop.load %y[#i] : f32
      loop.yield %e : f32
    }
  }
}
