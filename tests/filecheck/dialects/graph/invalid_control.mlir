// RUN: %invalid

graph.func @body[N](%x: !graph.tensor<f32[N]>) attributes {private} {
  %y = graph.apply "exp"(%x) : !graph.tensor<f32[N]>
  graph.return %y
}
graph.func @f(%x: !graph.tensor<f32[N]>) {
  // expected-error @+1 {{the condition must be bool[]}}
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

graph.func @f(%x: !graph.tensor<f32[N]>) {
  // expected-error @+1 {{a body must be one graph.call}}
  %y = graph.loop [#t < 3] carrying 1 (%x) : !graph.tensor<f32[N]> {
  ^bb0(%a: !graph.tensor<f32[N]>):
    graph.return %a
  }
  graph.return %y
}

// -----

graph.func @body[N](%x: !graph.tensor<f32[N]>) attributes {private} {
  %y = graph.apply "exp"(%x) : !graph.tensor<f32[N]>
  graph.return %y
}
graph.func @f(%x: !graph.tensor<f32[N]>) {
  // expected-error @+1 {{a stacked result must have a row for each step}}
  %y = graph.loop [#t < 3] carrying 0 (%x) : !graph.tensor<f32[4, N]> {
  ^bb0(%a: !graph.tensor<f32[N]>):
    %r = graph.call @body[N](%a) : !graph.tensor<f32[N]>
    graph.return %r
  }
  graph.return %y
}

// -----

graph.func @body[N](%x: !graph.tensor<f32[N]>) attributes {private} {
  %y = graph.apply "exp"(%x) : !graph.tensor<f32[N]>
  graph.return %y
}
graph.func @f(%x: !graph.tensor<f32[N]>) {
  // expected-error @+1 {{with 'while', the state must start with a bool[]}}
  %y = graph.loop [#t < 3] while carrying 1 (%x) : !graph.tensor<f32[N]> {
  ^bb0(%a: !graph.tensor<f32[N]>):
    %r = graph.call @body[N](%a) : !graph.tensor<f32[N]>
    graph.return %r
  }
  graph.return %y
}

// -----

graph.func @f[n](%y: !graph.tensor<i64[2]>) {
  // expected-error @+1 {{it takes a vector of i64, and a symbol for each element}}
  graph.measure [n] = %y
  graph.return %y
}

// -----

graph.func @body[N](%x: !graph.tensor<f32[N]>) attributes {private} {
  graph.return %x
}
graph.func @f[N, n](%x: !graph.tensor<f32[N]>) {
  // expected-error @+1 {{those that vary are the state's}}
  %y = graph.loop [#t < 3] carrying 1 varying [n] (%x) : !graph.tensor<f32[N]> {
  ^bb0(%a: !graph.tensor<f32[N]>):
    %r = graph.call @body[N](%a) : !graph.tensor<f32[N]>
    graph.return %r
  }
  graph.return %y
}

// -----

graph.func @f(%x: !graph.tensor<f32[2, 4]>, %part: !graph.tensor<f32[1, 3]>) {
  // expected-error @+1 {{graph.splice: an operand must be f32[1, 4]}}
  %y = graph.splice %x, %part axis 0 at 2 : !graph.tensor<f32[3, 4]>
  graph.return %y
}

// -----

graph.func @f(%x: !graph.tensor<f32[2, 4]>, %rows: !graph.tensor<i64[1]>) {
  // expected-error @+1 {{graph.scatter: the updates must be f32[1, 4]}}
  %y = graph.scatter %x, %rows, %x order [0, 1] depth 1 : !graph.tensor<f32[2, 4]>
  graph.return %y
}

// -----

// expected-error @+1 {{'state' pairs its inputs and outputs}}
graph.func @f(%x: !graph.tensor<f32[2]>) attributes {state = #loop.state<{"version": 1, "pairs": [{"input": "past", "output": "present"}]}>} {
  graph.return %x
}
