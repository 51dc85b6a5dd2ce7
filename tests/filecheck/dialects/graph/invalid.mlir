// RUN: %invalid

// expected-error @+1 {{graph.func: the body must end by returning}}
graph.func @f(%x: !graph.tensor<f32[N]>) {
  "graph.return"() : () -> ()
}

// -----

// expected-error @+1 {{arguments must be !graph.tensor}}
graph.func @f(%x: f32) {
  %c = graph.constant f32[1] [1.0]
  graph.return %c
}

// -----

// expected-error @+1 {{'outputs' must have 1 names}}
graph.func @f(%x: !graph.tensor<f32[N]>) attributes {outputs = ["a", "b"]} {
  graph.return %x
}

// -----

// expected-error @+1 {{the inputs must be row-major}}
graph.func @f(%x: !graph.tensor<f32[2, 3], order [1, 0]>) {
  graph.return %x
}

// -----

// expected-error @+1 {{the order must list each dimension once}}
graph.func @f(%x: !graph.tensor<f32[2, 3], order [1, 1]>) {
  graph.return %x
}

// -----

// expected-error @+1 {{a size cannot be negative}}
graph.func @f(%x: !graph.tensor<f32[-1]>) {
  graph.return %x
}

// -----

graph.func @f(%x: !graph.tensor<f32[N]>) {
  // expected-error @+1 {{%y is not defined above}}
  graph.return %y
}

// -----

graph.func @f(%x: !graph.tensor<f32[N]>) {
  // expected-error @+1 {{graph.apply: K is not bound here}}
  %y = graph.apply "relu"(%x) : !graph.tensor<f32[K]>
  graph.return %x
}

// -----

graph.func @f(%x: !graph.tensor<f32[N]>) {
  // expected-error @+1 {{expected the values of a f32[3]}}
  %c = graph.constant f32[3] [1.0, 2.0]
  graph.return %x
}

// -----

graph.func @f(%x: !graph.tensor<f32[N]>) {
  // expected-error @+1 {{a constant must have a fixed shape}}
  %c = graph.constant f32[N] [1.0]
  graph.return %x
}

// -----

// expected-error @unknown {{the constant 'w' needs a side file}}
graph.func @f(%x: !graph.tensor<f32[N]>) {
  %c = graph.constant f32[64] "w"
  graph.return %x
}

// -----

graph.func @f(%x: !graph.tensor<f32[N]>) {
  // expected-error @+1 {{the definition must take the op's operand types}}
  %y = graph.apply "mine"(%x) : !graph.tensor<f32[N]> where {
  ^bb0(%a: !graph.tensor<f64[N]>):
    graph.return %a
  }
  graph.return %x
}

// -----

graph.func @f(%x: !graph.tensor<f32[N]>) {
  // expected-error @+1 {{f32[N] takes 1 indices}}
  %y = graph.compute [#i, #j] : !graph.tensor<f32[N]> {
    %v = loop.load %x[#i] : f32
    loop.yield %v : f32
  }
  graph.return %x
}

// -----

graph.func @f(%x: !graph.tensor<f32[N]>) {
  // expected-error @+1 {{the body must yield f32}}
  %y = graph.compute [#i] : !graph.tensor<f32[N]> {
    %v = loop.index #i : i64
    loop.yield %v : i64
  }
  graph.return %x
}

// -----

graph.func @f(%x: !graph.tensor<f32[N]>) {
  // expected-error @+1 {{it returns distinct results of its own stages}}
  %y = graph.group : !graph.tensor<f32[N]> {
    graph.return %x
  }
  graph.return %x
}

// -----

// expected-error @unknown {{the IR has version 99}}
builtin.module attributes {lamina.version = 99 : i64} {
}

// -----

graph.func @f(%x: !graph.tensor<f32[N]>) {
  // expected-error @+1 {{the callee takes !graph.tensor<f32[N + 1]>, and the call has !graph.tensor<f32[N]>}}
  %y = graph.call @f[N + 1](%x) : !graph.tensor<f32[N]>
  graph.return %y
}
