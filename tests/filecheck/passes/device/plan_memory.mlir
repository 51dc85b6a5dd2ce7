// RUN: lamina-opt %s -p '%avx2,device-plan-memory' | filecheck %s

// A small buffer is private. A large one has a slice of the arena for each thread.
// CHECK: device.kernel @k[N]({{.*}}, [[ARENA:%.*]]: !loop.buffer<u8[128 * N]>)
// CHECK-NEXT: device.private : !loop.buffer<f32[8]>
// CHECK-NEXT: device.place [[ARENA]] at 64 * #thread * N
device.kernel @k(%x: !loop.buffer<f32[N, 16]>) grid [#i < N] thread [#thread] grain 1 {
  %small = loop.alloc : !loop.buffer<f32[8]>
  %large = loop.alloc : !loop.buffer<f32[N, 16]>
}

loop.func @use(%x: !loop.buffer<f32[N, 16]>, %y: !loop.buffer<f32[N, 16]>) {
}

// The third buffer takes the place of the first.
// CHECK: loop.func @main
// CHECK-NEXT: [[W:%.*]] = device.workspace : !loop.buffer<u8[128 * N]>
// CHECK-NEXT: device.place [[W]] at 0
// CHECK-NEXT: device.place [[W]] at 64 * N
// CHECK-NEXT: device.place [[W]] at 0
loop.func @main[N]() {
  %a = loop.alloc : !loop.buffer<f32[N, 16]>
  %b = loop.alloc : !loop.buffer<f32[N, 16]>
  %c = loop.alloc : !loop.buffer<f32[N, 16]>
  loop.call @use[N](%a, %b)
  loop.call @use[N](%b, %c)
}
