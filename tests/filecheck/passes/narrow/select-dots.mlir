// RUN: lamina-opt %s -p 'lamina-target{target="aarch64-linux-gnu:cortex-a76"},graph-expand,graph-fuse,loop-bufferize,loop-select-dots' | filecheck %s

// The rows of %a are read in place as words. The columns of %b are copied.
// CHECK-LABEL: @signed
// CHECK: [[A:%.*]] = loop.view %a : !loop.buffer<i32[M, 16]>
// CHECK: [[B:%.*]] = loop.alloc : !loop.buffer<i32[16, 32]>
// CHECK: loop.reduce addi [#k0 < 16]
// CHECK-NEXT: loop.load [[A]][#i0, #k0]
// CHECK-NEXT: loop.load [[B]][#k0, #i1]
// CHECK: loop.dot i8_i8
// CHECK-NOT: arith.subi
graph.func @signed(%a: !graph.tensor<i8[M, 64]>, %b: !graph.tensor<i8[64, 32]>) {
  %c = graph.apply "matmul_integer"(%a, %b) : !graph.tensor<i32[M, 32]>
  graph.return %c
}

// This CPU has no instruction for mixed signs, so one side is flipped, and the sum corrected.
// CHECK-LABEL: @mixed
// CHECK: arith.xori
// CHECK: loop.dot {{i8_i8|u8_u8}}
// CHECK: arith.subi
graph.func @mixed(%a: !graph.tensor<u8[M, 64]>, %b: !graph.tensor<i8[64, 32]>) {
  %c = graph.apply "matmul_integer"(%a, %b) : !graph.tensor<i32[M, 32]>
  graph.return %c
}

// A copy of a matrix that is read only once would take as long as the product.
// CHECK-LABEL: @one_row
// CHECK-NOT: loop.dot
graph.func @one_row(%a: !graph.tensor<i8[1, 64]>, %b: !graph.tensor<i8[64, 32]>) {
  %c = graph.apply "matmul_integer"(%a, %b) : !graph.tensor<i32[1, 32]>
  graph.return %c
}
