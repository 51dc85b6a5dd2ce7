// RUN: %invalid -p convert-tensors-to-graph

func.func @slice(%x: tensor<4xf32>) -> tensor<3xf32> {
  // expected-error @below {{the slice must lie within axis 0 of the shape [4]}}
  %y = tensor.extract_slice %x[2] [3] [1] : tensor<4xf32> to tensor<3xf32>
  return %y : tensor<3xf32>
}

// -----

func.func @rank(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{operand 0 must have rank 2}}
  %y = linalg.matvec ins(%x, %x : tensor<4xf32>, tensor<4xf32>) outs(%x : tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

func.func @again(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{@again calls itself}}
  %y = func.call @again(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

func.func @early(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{uses a value before it is defined}}
  %y = arith.negf %z : tensor<4xf32>
  %z = arith.negf %x : tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

// expected-error @below {{a function on tensors must return something}}
func.func @nothing(%x: tensor<4xf32>) {
  return
}

// -----

// expected-error @below {{func.func has a block with no terminator}}
func.func @empty(%x: tensor<4xf32>) -> tensor<4xf32> {
}
