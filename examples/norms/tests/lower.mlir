// RUN: lamina-opt %s | lamina-opt | filecheck %s --check-prefix=SAME
// RUN: lamina-opt %s -p norms-lower | filecheck %s
// RUN: lamina run %s --size M=2 | filecheck %s --check-prefix=RESULT

// SAME: norms.rms %x epsilon(5.000000e-01 : f32)

// CHECK-NOT: norms.rms
// CHECK: graph.apply "rms_norm"(%x) {epsilon = 0.5}

// RESULT: float32 [2, 8]
graph.func @main(%x: !graph.tensor<f32[M, 8]>) {
  %y = norms.rms %x epsilon(0.5 : f32) : !graph.tensor<f32[M, 8]>
  graph.return %y
}
