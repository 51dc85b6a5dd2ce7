// RUN: %roundtrip

// CHECK: graph.func @main[M, "seq len"](%x: !graph.tensor<f32[M, 2 * "seq len" + 1]>) requires [M mod 4 == 0, M <= 64 else "too many rows"] attributes {inputs = ["x"]}
graph.func @main(%x: !graph.tensor<f32[M, 2 * "seq len" + 1]>) requires [M mod 4 == 0, M <= 64 else "too many rows"] {
  // CHECK: graph.constant f32[3] [0.0, -0.0, nan]
  %floats = graph.constant f32[3] [0.0, -0.0, nan]
  // CHECK: graph.constant bool[2, 2] [true, true, true, true]
  %splat = graph.constant bool[2, 2] [true]
  // CHECK: graph.apply "sum"(%x) {axis = [1], dtype = f64, keepdims = false} : !graph.tensor<f64[M]>
  %sum = graph.apply "sum"(%x) {axis = [1], dtype = f64, keepdims = false} : !graph.tensor<f64[M]>
  // CHECK: graph.apply "mine"(%sum) {scale = 0.5, mode = "a", rows = M - 1} : !graph.tensor<f64[M]> where {
  %same = graph.apply "mine"(%sum) {scale = 0.5, mode = "a", rows = M - 1} : !graph.tensor<f64[M]> where {
  ^bb0(%argument: !graph.tensor<f64[M]>):
    graph.return %argument
  }
  // CHECK: graph.compute [#i, #j] : !graph.tensor<f32[M, 3], order [1, 0]> {
  // CHECK-NEXT: loop.load %floats[#j] : f32
  %wide = graph.compute [#i, #j] : !graph.tensor<f32[M, 3], order [1, 0]> {
    %v = loop.load %floats[#j] : f32
    loop.yield %v : f32
  }
  // CHECK: graph.group : !graph.tensor<i64[M]> {
  %grouped = graph.group : !graph.tensor<i64[M]> {
    %range = graph.compute [#i] : !graph.tensor<i64[M]> {
      %v = loop.index #i : i64
      loop.yield %v : i64
    }
    graph.return %range
  }
  // CHECK: graph.call @other[M](%sum) : !graph.tensor<f64[M]>
  %called = graph.call @other[M](%sum) : !graph.tensor<f64[M]>
  // CHECK: graph.return %same, %grouped
  graph.return %same, %grouped
}

graph.func @other(%x: !graph.tensor<f64[N]>) attributes {private} {
  graph.return %x
}
