// RUN: lamina-opt %s --split-input-file -p 'graph-expand,graph-find-updates' | filecheck %s

// CHECK-LABEL: @appends
// CHECK: [[PART:%.*]] = graph.compute [#i0, #i1] : !graph.tensor<f32[2, S]>
// CHECK: [[NEW:%.*]] = graph.splice %past, [[PART]] axis 1 at P : !graph.tensor<f32[2, P + S]>
// CHECK: graph.return [[NEW]]
graph.func @appends(%x: !graph.tensor<f32[2, S]>, %past: !graph.tensor<f32[2, P]>)
    attributes {inputs = ["x", "past"], outputs = ["present"], state = #loop.state<{"version": 1, "pairs": [{"input": "past", "output": "present"}]}>} {
  %y = graph.apply "concatenate"(%past, %x) {axis = 1} : !graph.tensor<f32[2, P + S]>
  graph.return %y
}

// -----

// CHECK-LABEL: @replaces_rows
// CHECK-NOT: graph.call
// CHECK: [[NEW:%.*]] = graph.scatter %past, {{.*}} depth 1 : !graph.tensor<f32[8, 4]>
// CHECK: graph.return [[NEW]]
graph.func @replaces_rows(%x: !graph.tensor<i64[1, 1]>, %past: !graph.tensor<f32[8, 4]>)
    attributes {inputs = ["x", "past"], outputs = ["present"], state = #loop.state<{"version": 1, "pairs": [{"input": "past", "output": "present"}]}>} {
  %row = graph.constant f32[1, 4] [1.0]
  %y = graph.apply "scatter_nd"(%past, %x, %row) : !graph.tensor<f32[8, 4]>
  graph.return %y
}

// -----

// CHECK-LABEL: @moves_the_old_rows
// CHECK-NOT: graph.splice
graph.func @moves_the_old_rows(%x: !graph.tensor<f32[S]>, %past: !graph.tensor<f32[P]>)
    attributes {inputs = ["x", "past"], outputs = ["present"], state = #loop.state<{"version": 1, "pairs": [{"input": "past", "output": "present"}]}>} {
  %y = graph.apply "concatenate"(%x, %past) : !graph.tensor<f32[P + S]>
  graph.return %y
}
