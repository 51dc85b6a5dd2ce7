// A dense layer with a softmax, for any number of rows and any depth.
graph.func @main(%x: !graph.tensor<f32[M, K]>, %w: !graph.tensor<f32[K, 4]>) {
  %bias = graph.constant f32[4] [0.5, -0.5, 1.0, 0.0]
  %product = graph.apply "matmul"(%x, %w) : !graph.tensor<f32[M, 4]>
  %scores = graph.apply "add"(%product, %bias) : !graph.tensor<f32[M, 4]>
  %y = graph.apply "softmax"(%scores) {axis = -1} : !graph.tensor<f32[M, 4]>
  graph.return %y
}
