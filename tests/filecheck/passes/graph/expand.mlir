// RUN: %invalid -p graph-expand | filecheck %s

// CHECK: requires [{{.*}} else "{{.*}}needs equal inner sizes"]
// CHECK-NEXT: graph.compute [#i0] : !graph.tensor<f32[M]> {
// CHECK-NEXT: loop.reduce addf [#k0 < {{K|N}}] : f32 {
// CHECK-NEXT: loop.load %a[#i0, #k0]
// CHECK-NEXT: loop.load %v[#k0]
graph.func @main(%a: !graph.tensor<f32[M, K]>, %v: !graph.tensor<f32[N]>) {
  %y = graph.apply "matmul"(%a, %v) : !graph.tensor<f32[M]>
  graph.return %y
}

// -----

// CHECK: the library has no operator 'polish'
graph.func @main(%x: !graph.tensor<f32[N]>) {
  %y = graph.apply "polish"(%x) : !graph.tensor<f32[N]>
  graph.return %y
}

// -----

// CHECK: relu gives [f32[N]], but is declared to give [i32[N]]
graph.func @main(%x: !graph.tensor<f32[N]>) {
  %y = graph.apply "relu"(%x) : !graph.tensor<i32[N]>
  graph.return %y
}
