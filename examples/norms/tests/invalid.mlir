// RUN: lamina-opt %s --verify-diagnostics

graph.func @main(%x: !graph.tensor<i32[8]>) {
  // expected-error @+1 {{norms.rms: it takes rows of floats}}
  %y = norms.rms %x epsilon(0.5 : f32) : !graph.tensor<i32[8]>
  graph.return %y
}
