// RUN: %invalid -p convert-stablehlo-to-graph

// expected-error @+2 {{stablehlo.add needs operands of one shape, not [2] and [1]}}
func.func @main(%a: tensor<2xf32>, %b: tensor<1xf32>) -> tensor<2xf32> {
  %0 = stablehlo.add %a, %b : (tensor<2xf32>, tensor<1xf32>) -> tensor<2xf32>
  return %0 : tensor<2xf32>
}

// -----

// expected-error @+2 {{stablehlo.add: its operands must have one element type}}
func.func @main(%a: tensor<2xf32>, %b: tensor<2xi32>) -> tensor<2xf32> {
  %0 = stablehlo.add %a, %b : (tensor<2xf32>, tensor<2xi32>) -> tensor<2xf32>
  return %0 : tensor<2xf32>
}

// -----

// expected-error @+2 {{stablehlo.transpose gives f32[3, 2], but is declared to give tensor<2x3xf32>}}
func.func @main(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %0 = stablehlo.transpose %x, dims = [1, 0] : (tensor<2x3xf32>) -> tensor<2x3xf32>
  return %0 : tensor<2x3xf32>
}

// -----

// expected-error @+2 {{a slice must run forwards within axis 0 of f32[2]}}
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = stablehlo.slice %x [0:3] : (tensor<2xf32>) -> tensor<2xf32>
  return %0 : tensor<2xf32>
}

// -----

// expected-error @+2 {{the attributes of stablehlo.iota do not fit its operands}}
func.func @main() -> tensor<2xf32> {
  %0 = stablehlo.iota dim = 3 : tensor<2xf32>
  return %0 : tensor<2xf32>
}

// -----

// expected-error @+2 {{a sort must compare keys with LT or GT}}
func.func @main(%x: tensor<4xi32>) -> tensor<4xi32> {
  %0 = "stablehlo.sort"(%x) ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    %size = stablehlo.abs %a : tensor<i32>
    %less = stablehlo.compare LT, %size, %b : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %less : tensor<i1>
  }) : (tensor<4xi32>) -> tensor<4xi32>
  return %0 : tensor<4xi32>
}

// -----

// expected-error @+1 {{@main calls itself}}
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = call @main(%x) : (tensor<2xf32>) -> tensor<2xf32>
  return %0 : tensor<2xf32>
}
