// RUN: lamina-opt %s -p graph-bound-results | filecheck %s

// CHECK: @main[n, output0_capacity]
// CHECK-SAME: outputs = ["output0", "output0_shape"], shapes = ["output0_shape"]
// CHECK: graph.apply "pad"{{.*}} : !graph.tensor<f32[output0_capacity]>
graph.func @main[n](%count: !graph.tensor<i64[1]>) {
  graph.measure [n] = %count
  %y = graph.apply "ones"() {shape = [n, 2], dtype = f32} : !graph.tensor<f32[n, 2]>
  graph.return %y
}
