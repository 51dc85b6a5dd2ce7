// relu(x @ w + bias), for any number of rows.
graph.func @main(%x: !graph.tensor<f32[M, 4]>) {
  %w = graph.constant f32[4, 8] [0.5]
  %bias = graph.constant f32[8] [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0]
  %product = graph.apply "matmul"(%x, %w) : !graph.tensor<f32[M, 8]>
  %sum = graph.apply "add"(%product, %bias) : !graph.tensor<f32[M, 8]>
  %y = graph.apply "relu"(%sum) : !graph.tensor<f32[M, 8]>
  graph.return %y
}
