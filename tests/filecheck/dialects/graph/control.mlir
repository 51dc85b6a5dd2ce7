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

graph.func @size(%x: !graph.tensor<i64[n]>) attributes {private} {
  %y = graph.apply "sum"(%x) {keepdims = true} : !graph.tensor<i64[1]>
  graph.return %y
}

graph.func @refill[n, m](%x: !graph.tensor<i64[n]>) attributes {private} {
  %y = graph.apply "ones"() {shape = [m], dtype = i64} : !graph.tensor<i64[m]>
  graph.return %y
}

// CHECK: graph.loop [#t < 3] carrying 1 varying [n] (%x) : !graph.tensor<i64[n]> {
// CHECK: } finding [m] {
graph.func @vary[n, m](%x: !graph.tensor<i64[2]>) {
  %y = graph.loop [#t < 3] carrying 1 varying [n] (%x) : !graph.tensor<i64[n]> {
  ^bb0(%a: !graph.tensor<i64[n]>):
    %r = graph.call @refill[n, m](%a) : !graph.tensor<i64[m]>
    graph.return %r
  } finding [m] {
  ^bb0(%a: !graph.tensor<i64[n]>):
    %r = graph.call @size[n](%a) : !graph.tensor<i64[1]>
    graph.return %r
  }
  graph.return %y
}

// CHECK: graph.splice %x, %part axis 0 at N : !graph.tensor<f32[N + 1, 4]>
// CHECK: graph.scatter %longer, %rows, %part order [0, 1] depth 1 : !graph.tensor<f32[N + 1, 4]>
graph.func @update(%x: !graph.tensor<f32[N, 4]>, %part: !graph.tensor<f32[1, 4]>, %rows: !graph.tensor<i64[1]>) {
  %longer = graph.splice %x, %part axis 0 at N : !graph.tensor<f32[N + 1, 4]>
  %y = graph.scatter %longer, %rows, %part order [0, 1] depth 1 : !graph.tensor<f32[N + 1, 4]>
  graph.return %y
}
