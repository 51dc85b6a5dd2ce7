// RUN: lamina-opt %s -p loop-inline | filecheck %s

// A size that the callee binds gets a new name, and so cannot take the place of the caller's.
// CHECK: loop.let M.1
// CHECK-NEXT: loop.load %x[M.1]
// CHECK-NEXT: loop.store {{.*}}, %x[M - 1]
loop.func @f[N](%x: !loop.buffer<f32[N]>) {
  %two = arith.constant 2 : i64
  loop.let M = %two
  %v = loop.load %x[M] : f32
  loop.store %v, %x[N - 1]
}
loop.func @main(%x: !loop.buffer<f32[M]>) {
  loop.call @f[M](%x)
}
