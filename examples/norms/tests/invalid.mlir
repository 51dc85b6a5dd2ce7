// RUN: lamina-opt %s --verify-diagnostics | filecheck %s

// CHECK: invalid.mlir:5: norms.rms: it takes rows of floats
graph.func @main(%x: !graph.tensor<i32[8]>) {
  %y = norms.rms %x epsilon(0.5 : f32) : !graph.tensor<i32[8]>
  graph.return %y
}
