// RUN: lamina-opt %s --split-input-file -p 'graph-expand,loop-bufferize' | filecheck %s

// CHECK-LABEL: @appends[S, P, capacity]
// CHECK-SAME: [[ROOM:%[0-9]+]]: !loop.buffer<f32[2, P + S], strides [capacity, 1]>
// CHECK-SAME: "in_place": true, "axis": 1, "capacity": "capacity"}], "journals": []
// CHECK: [[SLAB:%.*]] = loop.view [[ROOM]] offset P
// CHECK: loop.compute [[SLAB]]
// CHECK-NOT: loop.compute
graph.func @appends(%x: !graph.tensor<f32[2, S]>, %past: !graph.tensor<f32[2, P]>)
    attributes {inputs = ["x", "past"], outputs = ["present"], state = #loop.state<{"version": 1, "pairs": [{"input": "past", "output": "present"}]}>} {
  %part = graph.apply "exp"(%x) : !graph.tensor<f32[2, S]>
  %y = graph.splice %past, %part axis 1 at P : !graph.tensor<f32[2, P + S]>
  graph.return %y
}

// -----

// CHECK-LABEL: @overwrites
// CHECK-SAME: outputs = ["present", "journal_f32", "saved_f32"]
// CHECK: loop.call @save0[2, 5, 2]
// CHECK: loop.view {{.*}} offset 3
// CHECK: loop.compute
graph.func @overwrites(%x: !graph.tensor<f32[2]>, %past: !graph.tensor<f32[8]>)
    attributes {inputs = ["x", "past"], outputs = ["present"], state = #loop.state<{"version": 1, "pairs": [{"input": "past", "output": "present"}]}>} {
  %y = graph.splice %past, %x axis 0 at 3 : !graph.tensor<f32[8]>
  graph.return %y
}

// -----

// CHECK-LABEL: @is_no_state
// CHECK: loop.load %old
// CHECK: loop.load %x
graph.func @is_no_state(%x: !graph.tensor<f32[2]>, %old: !graph.tensor<f32[8]>) {
  %y = graph.splice %old, %x axis 0 at 3 : !graph.tensor<f32[8]>
  graph.return %y
}

// -----

graph.func @step[n](%go: !graph.tensor<bool[]>, %x: !graph.tensor<f32[2, n]>) attributes {private} {
  %part = graph.constant f32[2, 1] [1.0]
  %y = graph.splice %x, %part axis 1 at n : !graph.tensor<f32[2, n + 1]>
  graph.return %go, %y
}

// CHECK-LABEL: @grows
// CHECK: [[BLOCK:%.*]] = loop.growable
// CHECK: loop.for
// CHECK: loop.let n
// CHECK: loop.grow [[BLOCK]] : !loop.buffer<f32[2, n + 1], strides [1, 2]>
// CHECK: loop.call @step
// CHECK: loop.let n
graph.func @grows[n](%go: !graph.tensor<bool[]>, %x: !graph.tensor<f32[2, 3]>) {
  %went, %y = graph.loop [#t < 9] while carrying 2 varying [n] (%go, %x)
      : !graph.tensor<bool[]>, !graph.tensor<f32[2, n]> {
  ^bb0(%a: !graph.tensor<bool[]>, %b: !graph.tensor<f32[2, n]>):
    %c, %d = graph.call @step[n](%a, %b) : !graph.tensor<bool[]>, !graph.tensor<f32[2, n + 1]>
    graph.return %c, %d
  }
  %total = graph.apply "sum"(%y) : !graph.tensor<f32[]>
  graph.return %total
}
