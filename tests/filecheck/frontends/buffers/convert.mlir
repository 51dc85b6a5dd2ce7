// RUN: %each -p convert-buffers-to-loop | filecheck %s

// Sizes that must be equal become one symbol, and a structured op becomes a stage.

// CHECK-LABEL: loop.func @main[a_0, a_1, b_1]
// CHECK-SAME:    %b: !loop.buffer<f32[a_1, b_1]>, %c: !loop.buffer<f32[a_0, b_1]>
// CHECK-SAME:    written = ["c"]
// CHECK-NEXT:    loop.group
// CHECK-NEXT:      loop.compute %c[
// CHECK:             loop.reduce addf [#{{.*}} < a_1]
func.func @product(%a: memref<?x?xf32>, %b: memref<?x?xf32>, %c: memref<?x?xf32>) {
  linalg.matmul ins(%a, %b : memref<?x?xf32>, memref<?x?xf32>) outs(%c : memref<?x?xf32>)
  return
}

// -----

// An index stays an expression. Only what is not proved is checked.

// CHECK-LABEL: loop.func @main[x_0, y_0]
// CHECK:         loop.for [#i < (x_0 + 1) floordiv 2] {
// CHECK-NEXT:      %[[V:.*]] = loop.load %x[2 * #i]
// CHECK-NEXT:      loop.require [#i < y_0]
// CHECK-NEXT:      loop.store %[[V]], %y[#i]
func.func @evens(%x: memref<?xf32>, %y: memref<?xf32>) {
  %c0 = arith.constant 0 : index
  %n = memref.dim %x, %c0 : memref<?xf32>
  affine.for %i = 0 to %n step 2 {
    %v = affine.load %x[%i] : memref<?xf32>
    affine.store %v, %y[%i floordiv 2] : memref<?xf32>
  }
  return
}

// -----

// A view that does not move is made before the loop, and its range is a requirement of the call.

// CHECK-LABEL: loop.func @main[x_0]
// CHECK-SAME:    requires [x_0 >= 5
// CHECK:         %[[VIEW:.*]] = loop.view %x offset 10 : !loop.buffer<f32[4], strides [8]>
// CHECK:         loop.for parallel [#i < 4] {
// CHECK-NEXT:      loop.store %{{.*}}, %[[VIEW]][#i]
func.func @column(%x: memref<?x8xf32>, %v: f32) {
  %column = memref.subview %x[1, 2] [4, 1] [1, 1] : memref<?x8xf32> to memref<4xf32, strided<[8], offset: 10>>
  scf.forall (%i) in (4) {
    memref.store %v, %column[%i] : memref<4xf32, strided<[8], offset: 10>>
  }
  return
}

// -----

// An op whose operands overlap stays a loop, and runs in order.

// CHECK-LABEL: loop.func @main(%x: !loop.buffer<f32[9]>)
// CHECK-NOT:     loop.group
// CHECK:         loop.for [#i < 8]
func.func @shift(%x: memref<9xf32>) {
  %a = memref.subview %x[0] [8] [1] : memref<9xf32> to memref<8xf32, strided<[1]>>
  %b = memref.subview %x[1] [8] [1] : memref<9xf32> to memref<8xf32, strided<[1], offset: 1>>
  linalg.exp ins(%a : memref<8xf32, strided<[1]>>) outs(%b : memref<8xf32, strided<[1], offset: 1>>)
  return
}

// -----

// An allocation that is returned lives in the output.

// CHECK-LABEL: loop.func @main(%x: !loop.buffer<f32[4]>, %{{.*}}: !loop.buffer<f32[4]>)
// CHECK-NOT:     loop.alloc
// CHECK:         loop.group
// CHECK-NOT:     loop.group
func.func @negate(%x: memref<4xf32>) -> memref<4xf32> {
  %y = memref.alloc() : memref<4xf32>
  linalg.negf ins(%x : memref<4xf32>) outs(%y : memref<4xf32>)
  return %y : memref<4xf32>
}

// -----

// Blocks that count become a counted loop, and a diamond in it a branch.

// CHECK-LABEL: loop.func @main(%x: !loop.buffer<f32[6]>
// CHECK-NOT:     loop.repeat
// CHECK:         loop.for [#i < 6] {
// CHECK-NEXT:      loop.if [#i <= 2] {
// CHECK-NEXT:        loop.store %{{.*}}, %x[#i]
func.func @blocks(%x: memref<6xf32>, %v: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %c6 = arith.constant 6 : index
  cf.br ^test(%c0 : index)
^test(%i: index):
  %more = arith.cmpi slt, %i, %c6 : index
  cf.cond_br %more, ^body, ^end
^body:
  %low = arith.cmpi slt, %i, %c3 : index
  cf.cond_br %low, ^write, ^next
^write:
  memref.store %v, %x[%i] : memref<6xf32>
  cf.br ^next
^next:
  %j = arith.addi %i, %c1 : index
  cf.br ^test(%j : index)
^end:
  return
}

// -----

// A memref that data chooses is an address, and each access branches on that.

// CHECK-LABEL: loop.func @main(%x: !loop.buffer<f32[2]>, %y: !loop.buffer<f32[2]>
// CHECK-SAME:    written = ["x", "y"]
// CHECK:         loop.let #[[ADDRESS:.*]] =
// CHECK-NEXT:    loop.if [#[[ADDRESS]] <= 1] {
// CHECK-NEXT:      loop.store %{{.*}}, %x[1]
// CHECK-NEXT:    } else {
// CHECK-NEXT:      loop.store %{{.*}}, %y[1]
func.func @either(%x: memref<2xf32>, %y: memref<2xf32>, %first: i1, %v: f32) {
  %chosen = arith.select %first, %x, %y : memref<2xf32>
  affine.store %v, %chosen[1] : memref<2xf32>
  return
}
