// RUN: lamina-opt %s | lamina-opt | filecheck %s

// The custom syntax reads, and gives the generic form that StableHLO defines.

// CHECK: "sdy.mesh"() <{sym_name = "mesh", mesh = #sdy.mesh<["x"=2]>}>
sdy.mesh @mesh = <["x"=2]>

// CHECK-LABEL: @elementwise
func.func @elementwise(%x: tensor<4xf32>) -> tensor<4xf32> {
  // CHECK: "stablehlo.constant"() <{value = dense<0x{{7f800000|7F800000}}> : tensor<4xf32>}>
  %inf = stablehlo.constant dense<0x7F800000> : tensor<4xf32>
  // CHECK: comparison_direction = #stablehlo<comparison_direction LT>, compare_type = #stablehlo<comparison_type FLOAT>
  %less = stablehlo.compare LT, %x, %inf, FLOAT : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xi1>
  // CHECK: "stablehlo.select"(%less, %x, %inf) : (tensor<4xi1>, tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %a = stablehlo.select %less, %x, %inf : tensor<4xi1>, tensor<4xf32>
  // CHECK: "chlo.next_after"(%a, %x)
  %b = chlo.next_after %a, %x : tensor<4xf32>, tensor<4xf32> -> tensor<4xf32>
  // CHECK: <{exponent_bits = 5 : i32, mantissa_bits = 10 : i32}>
  %c = stablehlo.reduce_precision %b, format = e5m10 : tensor<4xf32>
  // CHECK: sharding = #sdy.sharding<@mesh, [{"x"}]>
  %d = sdy.sharding_constraint %c <@mesh, [{"x"}]> : tensor<4xf32>
  return %d : tensor<4xf32>
}

// CHECK-LABEL: @movement
func.func @movement(%x: tensor<4x9xf32>, %fill: tensor<f32>, %at: tensor<2x1xi32>) {
  // CHECK: start_indices = array<i64: 0, 1>, limit_indices = array<i64: 4, 9>, strides = array<i64: 1, 2>
  %a = stablehlo.slice %x [0:4, 1:9:2] : (tensor<4x9xf32>) -> tensor<4x4xf32>
  // CHECK: edge_padding_low = array<i64: -1, 0>, edge_padding_high = array<i64: 0, 2>, interior_padding = array<i64: 1, 0>
  %b = stablehlo.pad %a, %fill, low = [-1, 0], high = [0, 2], interior = [1, 0] : (tensor<4x4xf32>, tensor<f32>) -> tensor<6x6xf32>
  // CHECK: #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>
  %c = "stablehlo.gather"(%x, %at) <{dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>, slice_sizes = array<i64: 1, 9>}> : (tensor<4x9xf32>, tensor<2x1xi32>) -> tensor<2x9xf32>
  return
}

// CHECK-LABEL: @products
func.func @products(%x: tensor<1x5x2xf32>, %w: tensor<3x2x4xf32>) {
  // CHECK: #stablehlo.dot<lhs_contracting_dimensions = [2], rhs_contracting_dimensions = [1]>
  %a = stablehlo.dot_general %x, %w, contracting_dims = [2] x [1], precision = [DEFAULT, HIGHEST], algorithm = <lhs_precision_type = f32, rhs_precision_type = f32> : (tensor<1x5x2xf32>, tensor<3x2x4xf32>) -> tensor<1x5x3x4xf32>
  // CHECK: #stablehlo.conv<[b, 0, f]x[0, i, o]->[b, f, 0]>, window_strides = array<i64: 2>, padding = dense<{{\[\[}}1, 0]]> : tensor<1x2xi64>, window_reversal = array<i1: true>
  %b = stablehlo.convolution(%x, %w) dim_numbers = [b, 0, f]x[0, i, o]->[b, f, 0], window = {stride = [2], pad = [[1, 0]], reverse = [true]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<1x5x2xf32>, tensor<3x2x4xf32>) -> tensor<1x4x2xf32>
  return
}

// CHECK-LABEL: @regions
func.func @regions(%x: tensor<4xf32>, %n: tensor<4xi32>, %a: tensor<f32>, %b: tensor<i32>, %go: tensor<i1>) {
  // CHECK: "stablehlo.reduce"(%x, %a) <{dimensions = array<i64: 0>}>
  // CHECK: "stablehlo.add"
  %sum = stablehlo.reduce(%x init: %a) applies stablehlo.add across dimensions = [0] : (tensor<4xf32>, tensor<f32>) -> tensor<f32>
  // CHECK: "stablehlo.reduce"(%x, %n, %a, %b)
  // CHECK-NEXT: (%p: tensor<f32>, %r: tensor<i32>, %q: tensor<f32>, %s: tensor<i32>)
  %both:2 = stablehlo.reduce(%x init: %a), (%n init: %b) across dimensions = [0] : (tensor<4xf32>, tensor<4xi32>, tensor<f32>, tensor<i32>) -> (tensor<f32>, tensor<i32>)
   reducer(%p: tensor<f32>, %q: tensor<f32>) (%r: tensor<i32>, %s: tensor<i32>) {
    stablehlo.return %q, %s : tensor<f32>, tensor<i32>
  }
  // CHECK: "stablehlo.while"(%a)
  %last = stablehlo.while(%now = %a) : tensor<f32>
  cond {
    stablehlo.return %go : tensor<i1>
  } do {
    stablehlo.return %now : tensor<f32>
  }
  return
}
