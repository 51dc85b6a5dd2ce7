// RUN: lamina-opt %s -p 'lamina-target{target=opencl},gpu-transpose-weights' | filecheck %s

// CHECK-NOT: loop.constant f32[2, 3]
// CHECK: [[W:%.*]] = loop.constant f32[3, 2] [1.0, 4.0, 2.0, 5.0, 3.0, 6.0]
// CHECK-NEXT: [[V:%.*]] = loop.view [[W]] : !loop.buffer<f32[2, 3], strides [1, 2], constant>
// CHECK: loop.load [[V]][#j, #k]
loop.func @main(%x: !loop.buffer<f32[M, 3]>, %y: !loop.buffer<f32[M, 2]>) {
  %w = loop.constant f32[2, 3] [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]
  loop.group {
    loop.compute %y[#i, #j] {
      %sum = loop.reduce addf [#k < 3] : f32 {
        %a = loop.load %x[#i, #k] : f32
        %b = loop.load %w[#j, #k] : f32
        %term = arith.mulf %a, %b : f32
        loop.yield %term : f32
      }
      loop.yield %sum : f32
    }
  }
}
