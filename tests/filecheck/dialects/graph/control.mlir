// RUN: %roundtrip

// CHECK: graph.if %c (%x) : !graph.tensor<f32[N]> {
// CHECK: } else {
// CHECK: graph.loop [#t < 3] carrying 1 (%x) : !graph.tensor<f32[N]> {
// CHECK: graph.measure [n] = %count
graph.func @body[N](%x: !graph.tensor<f32[N]>) attributes {private} {
  %y = graph.apply "exp"(%x) : !graph.tensor<f32[N]>
  graph.return %y
}

graph.func @branch(%c: !graph.tensor<bool[]>, %x: !graph.tensor<f32[N]>) {
  %y = graph.if %c (%x) : !graph.tensor<f32[N]> {
  ^bb0(%a: !graph.tensor<f32[N]>):
    %r = graph.call @body[N](%a) : !graph.tensor<f32[N]>
    graph.return %r
  } else {
  ^bb0(%a: !graph.tensor<f32[N]>):
    %r = graph.call @body[N](%a) : !graph.tensor<f32[N]>
    graph.return %r
  }
  graph.return %y
}

graph.func @repeat(%x: !graph.tensor<f32[N]>) {
  %y = graph.loop [#t < 3] carrying 1 (%x) : !graph.tensor<f32[N]> {
  ^bb0(%a: !graph.tensor<f32[N]>):
    %r = graph.call @body[N](%a) : !graph.tensor<f32[N]>
    graph.return %r
  }
  graph.return %y
}

graph.func @measure[n](%count: !graph.tensor<i64[1]>) requires [n >= 2] {
  graph.measure [n] = %count
  %ones = graph.apply "ones"() {shape = [n], dtype = f32} : !graph.tensor<f32[n]>
  %y = graph.apply "sum"(%ones) : !graph.tensor<f32[]>
  graph.return %y
}
