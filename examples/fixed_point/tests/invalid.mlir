// RUN: %opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{from 1 to 15 bits of fraction}}
graph.func @main(%x: !fixed.tensor<i16[N], 16>) {
  graph.return %x
}

// -----

graph.func @main(%x: !fixed.tensor<i16[N], 8>) {
  // expected-error @+1 {{keeps the shape}}
  %y = fixed.decode %x : !fixed.tensor<i16[N], 8> to !graph.tensor<f32[4]>
  graph.return %y
}
