// RUN: %each -p convert-stablehlo-to-graph,graph-simplify | filecheck %s

// A call is inlined, and a broadcast is left to the operator that reads it.
// CHECK: graph.func @main(%x: !graph.tensor<f32[100, 3]>, %bias: !graph.tensor<f32[3]>)
// CHECK-NOT: broadcast_to
// CHECK: graph.apply "add"
// CHECK-NOT: func.func
func.func private @add(%a: tensor<100x3xf32>, %b: tensor<100x3xf32>) -> tensor<100x3xf32> {
  %0 = stablehlo.add %a, %b : tensor<100x3xf32>
  return %0 : tensor<100x3xf32>
}
func.func @main(%x: tensor<100x3xf32>, %bias: tensor<3xf32>) -> tensor<100x3xf32> {
  %0 = stablehlo.broadcast_in_dim %bias, dims = [1] : (tensor<3xf32>) -> tensor<100x3xf32>
  %1 = stablehlo.composite "my.add" %x, %0 {decomposition = @add} : (tensor<100x3xf32>, tensor<100x3xf32>) -> tensor<100x3xf32>
  return %1 : tensor<100x3xf32>
}

// -----

// Each `?` is a symbol, and what the ops need of the symbols is a requirement.
// CHECK: graph.func @main[a_0, a_1, b_1]
// CHECK-SAME: requires [{{a_1 == b_1|b_1 == a_1}}
// CHECK: graph.apply "transpose"(%b)
// CHECK: graph.apply "matmul"
func.func @main(%a: tensor<?x?xf32>, %b: tensor<5x?xf32>) -> tensor<?x5xf32> {
  %0 = stablehlo.dot_general %a, %b, contracting_dims = [1] x [1] : (tensor<?x?xf32>, tensor<5x?xf32>) -> tensor<?x5xf32>
  return %0 : tensor<?x5xf32>
}

// -----

// Arithmetic on shapes becomes sizes.
// CHECK: graph.func @main[x_0]
// CHECK-NOT: graph.measure
// CHECK: graph.apply "reshape"(%x) {shape = [4 * x_0]}
func.func @main(%x: tensor<?x4xf32>) -> tensor<?xf32> {
  %four = stablehlo.constant dense<4> : tensor<i32>
  %rows = stablehlo.get_dimension_size %x, dim = 0 : (tensor<?x4xf32>) -> tensor<i32>
  %count = stablehlo.multiply %rows, %four : tensor<i32>
  %shape = stablehlo.reshape %count : (tensor<i32>) -> tensor<1xi32>
  %0 = stablehlo.dynamic_reshape %x, %shape : (tensor<?x4xf32>, tensor<1xi32>) -> tensor<?xf32>
  return %0 : tensor<?xf32>
}

// -----

// A dilated input is a transposed convolution.
// CHECK: graph.apply "conv_transpose"
func.func @main(%x: tensor<1x2x5xf32>, %w: tensor<4x2x3xf32>) -> tensor<1x4x7xf32> {
  %0 = stablehlo.convolution(%x, %w) dim_numbers = [b, f, 0]x[o, i, 0]->[b, f, 0], window = {lhs_dilate = [2]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<1x2x5xf32>, tensor<4x2x3xf32>) -> tensor<1x4x7xf32>
  return %0 : tensor<1x4x7xf32>
}

// -----

// A known region is an operator, and its identity is not applied.
// CHECK: graph.apply "max"(%x)
// CHECK-NEXT: graph.return
func.func @main(%x: tensor<8x8xf32>) -> tensor<8xf32> {
  %lowest = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %0 = stablehlo.reduce(%x init: %lowest) applies stablehlo.maximum across dimensions = [1] : (tensor<8x8xf32>, tensor<f32>) -> tensor<8xf32>
  return %0 : tensor<8xf32>
}

// -----

// Any other region runs in a loop.
// CHECK: graph.loop [#step < 50] carrying 1
func.func @main(%x: tensor<50x8xi32>, %start: tensor<i32>) -> tensor<8xi32> {
  %0 = stablehlo.reduce(%x init: %start) applies stablehlo.xor across dimensions = [0] : (tensor<50x8xi32>, tensor<i32>) -> tensor<8xi32>
  return %0 : tensor<8xi32>
}

// -----

// A window over all that comes before is a running sum.
// CHECK: graph.apply "cumsum"(%x)
func.func @main(%x: tensor<100xf32>) -> tensor<100xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %0 = "stablehlo.reduce_window"(%x, %zero) <{window_dimensions = array<i64: 100>, padding = dense<[[99, 0]]> : tensor<1x2xi64>}> ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %sum = stablehlo.add %a, %b : tensor<f32>
    stablehlo.return %sum : tensor<f32>
  }) : (tensor<100xf32>, tensor<f32>) -> tensor<100xf32>
  return %0 : tensor<100xf32>
}

// -----

// A counted loop stacks the rows that it only writes, and reads a row through a view.
// CHECK-NOT: graph.measure
// CHECK: graph.loop [#step < 9] carrying 1
// CHECK-NOT: graph.call @scatter
func.func @main(%x: tensor<9xf32>, %y: tensor<9xf32>) -> tensor<9xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %nine = stablehlo.constant dense<9> : tensor<i32>
  %0:2 = stablehlo.while(%n = %zero, %rows = %y) : tensor<i32>, tensor<9xf32>
  cond {
    %more = stablehlo.compare LT, %n, %nine : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %row = stablehlo.dynamic_slice %x, %n, sizes = [1] : (tensor<9xf32>, tensor<i32>) -> tensor<1xf32>
    %new = stablehlo.dynamic_update_slice %rows, %row, %n : (tensor<9xf32>, tensor<1xf32>, tensor<i32>) -> tensor<9xf32>
    %next = stablehlo.add %n, %one : tensor<i32>
    stablehlo.return %next, %new : tensor<i32>, tensor<9xf32>
  }
  return %0#1 : tensor<9xf32>
}

// -----

// A transposed product exchanges its operands, and so gives its result in the order wanted.
// CHECK: graph.apply "transpose"(%b)
// CHECK-NEXT: graph.apply "matmul"(%{{.*}}, %a) : !graph.tensor<f32[5, 3]>
// CHECK-NEXT: graph.return
func.func @main(%a: tensor<8x3xf32>, %b: tensor<8x5xf32>) -> tensor<5x3xf32> {
  %0 = stablehlo.dot_general %a, %b, contracting_dims = [0] x [0] : (tensor<8x3xf32>, tensor<8x5xf32>) -> tensor<3x5xf32>
  %1 = stablehlo.transpose %0, dims = [1, 0] : (tensor<3x5xf32>) -> tensor<5x3xf32>
  return %1 : tensor<5x3xf32>
}
