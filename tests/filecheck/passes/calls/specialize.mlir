// RUN: lamina-opt %s -p loop-specialize | filecheck %s

// CHECK: loop.func @free[N, a$0]
// CHECK: loop.func @free.0[N](%a: !loop.buffer<f32[N]>)
loop.func @free(%a: !loop.buffer<f32[N], strides [a$0]>) {
}

// Its calls disagree, and it must stay one function.
// CHECK: loop.func @single[N, a$0]
// CHECK-NOT: @single.0
loop.func @single(%a: !loop.buffer<f32[N], strides [a$0]>) attributes {inline = "never"} {
}

// CHECK: loop.func @main
// CHECK-NEXT: loop.call @free.0[M](%dense)
// CHECK-NEXT: loop.call @free[M, 3](%strided)
loop.func @main(%dense: !loop.buffer<f32[M]>, %strided: !loop.buffer<f32[M], strides [3]>) {
  loop.call @free[M, 1](%dense)
  loop.call @free[M, 3](%strided)
  loop.call @single[M, 1](%dense)
  loop.call @single[M, 3](%strided)
}
