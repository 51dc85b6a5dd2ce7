// RUN: %invalid | filecheck %s

// CHECK: the condition must be bool[]
graph.func @body[N](%x: !graph.tensor<f32[N]>) attributes {private} {
  %y = graph.apply "exp"(%x) : !graph.tensor<f32[N]>
  graph.return %y
}
graph.func @f(%x: !graph.tensor<f32[N]>) {
  %y = graph.if %x (%x) : !graph.tensor<f32[N]> {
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

// -----

// CHECK: a body must be one graph.call
graph.func @f(%x: !graph.tensor<f32[N]>) {
  %y = graph.loop [#t < 3] carrying 1 (%x) : !graph.tensor<f32[N]> {
  ^bb0(%a: !graph.tensor<f32[N]>):
    graph.return %a
  }
  graph.return %y
}

// -----

// CHECK: a stacked result must have a row for each step
graph.func @body[N](%x: !graph.tensor<f32[N]>) attributes {private} {
  %y = graph.apply "exp"(%x) : !graph.tensor<f32[N]>
  graph.return %y
}
graph.func @f(%x: !graph.tensor<f32[N]>) {
  %y = graph.loop [#t < 3] carrying 0 (%x) : !graph.tensor<f32[4, N]> {
  ^bb0(%a: !graph.tensor<f32[N]>):
    %r = graph.call @body[N](%a) : !graph.tensor<f32[N]>
    graph.return %r
  }
  graph.return %y
}

// -----

// CHECK: with 'while', the state must start with a bool[]
graph.func @body[N](%x: !graph.tensor<f32[N]>) attributes {private} {
  %y = graph.apply "exp"(%x) : !graph.tensor<f32[N]>
  graph.return %y
}
graph.func @f(%x: !graph.tensor<f32[N]>) {
  %y = graph.loop [#t < 3] while carrying 1 (%x) : !graph.tensor<f32[N]> {
  ^bb0(%a: !graph.tensor<f32[N]>):
    %r = graph.call @body[N](%a) : !graph.tensor<f32[N]>
    graph.return %r
  }
  graph.return %y
}

// -----

// CHECK: it takes a vector of i64, and a symbol for each element
graph.func @f[n](%y: !graph.tensor<i64[2]>) {
  graph.measure [n] = %y
  graph.return %y
}
