// RUN: %invalid | filecheck %s

// CHECK: invalid.mlir:4: graph.func: the body must end by returning
graph.func @f(%x: !graph.tensor<f32[N]>) {
  "graph.return"() : () -> ()
}

// -----

// CHECK: arguments must be !graph.tensor
graph.func @f(%x: f32) {
  %c = graph.constant f32[1] [1.0]
  graph.return %c
}

// -----

// CHECK: 'outputs' must have 1 names
graph.func @f(%x: !graph.tensor<f32[N]>) attributes {outputs = ["a", "b"]} {
  graph.return %x
}

// -----

// CHECK: the inputs must be row-major
graph.func @f(%x: !graph.tensor<f32[2, 3], order [1, 0]>) {
  graph.return %x
}

// -----

// CHECK: the order must list each dimension once
graph.func @f(%x: !graph.tensor<f32[2, 3], order [1, 1]>) {
  graph.return %x
}

// -----

// CHECK: a size cannot be negative
graph.func @f(%x: !graph.tensor<f32[-1]>) {
  graph.return %x
}

// -----

// CHECK: %y is not defined above
graph.func @f(%x: !graph.tensor<f32[N]>) {
  graph.return %y
}

// -----

// CHECK: graph.apply: K is not bound here
graph.func @f(%x: !graph.tensor<f32[N]>) {
  %y = graph.apply "relu"(%x) : !graph.tensor<f32[K]>
  graph.return %x
}

// -----

// CHECK: expected the values of a f32[3]
graph.func @f(%x: !graph.tensor<f32[N]>) {
  %c = graph.constant f32[3] [1.0, 2.0]
  graph.return %x
}

// -----

// CHECK: a constant must have a fixed shape
graph.func @f(%x: !graph.tensor<f32[N]>) {
  %c = graph.constant f32[N] [1.0]
  graph.return %x
}

// -----

// CHECK: the constant 'w' needs a side file
graph.func @f(%x: !graph.tensor<f32[N]>) {
  %c = graph.constant f32[64] "w"
  graph.return %x
}

// -----

// CHECK: the definition must take the op's operand types
graph.func @f(%x: !graph.tensor<f32[N]>) {
  %y = graph.apply "mine"(%x) : !graph.tensor<f32[N]> where {
  ^bb0(%a: !graph.tensor<f64[N]>):
    graph.return %a
  }
  graph.return %x
}

// -----

// CHECK: f32[N] takes 1 indices
graph.func @f(%x: !graph.tensor<f32[N]>) {
  %y = graph.compute [#i, #j] : !graph.tensor<f32[N]> {
    %v = loop.load %x[#i] : f32
    loop.yield %v : f32
  }
  graph.return %x
}

// -----

// CHECK: the body must yield f32
graph.func @f(%x: !graph.tensor<f32[N]>) {
  %y = graph.compute [#i] : !graph.tensor<f32[N]> {
    %v = loop.index #i : i64
    loop.yield %v : i64
  }
  graph.return %x
}

// -----

// CHECK: it returns distinct results of its own stages
graph.func @f(%x: !graph.tensor<f32[N]>) {
  %y = graph.group : !graph.tensor<f32[N]> {
    graph.return %x
  }
  graph.return %x
}

// -----

// CHECK: the IR has version 99
builtin.module attributes {lamina.version = 99 : i64} {
}

// -----

// CHECK: the callee takes !graph.tensor<f32[N + 1]>, and the call has !graph.tensor<f32[N]>
graph.func @f(%x: !graph.tensor<f32[N]>) {
  %y = graph.call @f[N + 1](%x) : !graph.tensor<f32[N]>
  graph.return %y
}
