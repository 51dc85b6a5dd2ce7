// RUN: lamina-opt %s -p loop-inline,loop-canonicalize-views | filecheck %s

// CHECK-NOT: @second
// CHECK-NOT: @unused
loop.func @second(%a: !loop.buffer<f32[N], strides [a$0]>) -> (f32) {
  loop.if [N <= 1] {
    %zero = arith.constant 0.0 : f32
    loop.return(%zero)
  }
  %rest = loop.view %a offset a$0 : !loop.buffer<f32[N - 1], strides [a$0]>
  %x = loop.load %rest[0] : f32
  loop.return(%x)
}

loop.func @unused() {
}

// CHECK: loop.func @kept
loop.func @kept() attributes {inline = "never"} {
}

// CHECK: loop.func @recursive
loop.func @recursive() attributes {inline = "always"} {
  loop.call @recursive()
}

// An early return needs a scope to leave. The caller's view and the callee's become one.
// CHECK: loop.func @main
// CHECK-NEXT: loop.scope : f32 {
// CHECK-NEXT: loop.if [M <= 1]
// CHECK: loop.view %x offset 3 : !loop.buffer<f32[M - 1], strides [2]>
// CHECK: loop.call @kept()
// CHECK: loop.call @recursive()
loop.func @main(%x: !loop.buffer<f32[M, 2]>) {
  %column = loop.view %x offset 1 : !loop.buffer<f32[M], strides [2]>
  %y = loop.call @second[M, 2](%column) : f32
  loop.call @kept()
  loop.call @recursive()
}
