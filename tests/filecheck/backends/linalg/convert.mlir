// RUN: %each -p convert-graph-to-linalg | filecheck %s

// A reduction is a fill and a generic. A size that two inputs share is checked.
// CHECK-LABEL: func.func @main(%a: tensor<?x?xf32>, %b: tensor<?xf32>) -> tensor<?xf32>
// CHECK:         cf.assert %{{.*}}, "input 1 must be f32[K]"
// CHECK:         %[[ZEROS:.*]] = linalg.generic
// CHECK:         iterator_types = ["parallel", "reduction"]} ins(%a, %b : {{.*}}) outs(%[[ZEROS]] :
// CHECK-NOT:     tensor.extract
graph.func @main(%a: !graph.tensor<f32[M, K]>, %b: !graph.tensor<f32[K]>) {
  %c = graph.apply "matmul"(%a, %b) : !graph.tensor<f32[M]>
  graph.return %c
}

// -----

// A guarded load is a branch around an extract.
// CHECK-LABEL: func.func @main
// CHECK:         linalg.index 0
// CHECK:         scf.if
// CHECK:           tensor.extract %x
graph.func @main(%x: !graph.tensor<f32[N]>) {
  %y = graph.compute [#i] : !graph.tensor<f32[N + 1]> {
    %e = loop.load %x[#i] if [#i < N] else (0.0 : f32) : f32
    loop.yield %e : f32
  }
  graph.return %y
}
