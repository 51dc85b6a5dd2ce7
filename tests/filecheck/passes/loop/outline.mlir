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

// Equal stages share no kernel if they take different sizes, even for an op that nothing uses.
// CHECK-LABEL: @other_sizes
// CHECK-NEXT: loop.call @[[FIRST:kernel[0-9]+]][A, N]
// CHECK-NOT: @[[FIRST]][
loop.func @other_sizes[A, N, Z](%y: !loop.buffer<i64[2]>) {
  loop.group {
    loop.compute %y[#i] {
      %unused = loop.index A : i64
      %v = loop.index N : i64
      loop.yield %v : i64
    }
  }
  loop.group {
    loop.compute %y[#i] {
      %unused = loop.index Z : i64
      %v = loop.index N : i64
      loop.yield %v : i64
    }
  }
}
