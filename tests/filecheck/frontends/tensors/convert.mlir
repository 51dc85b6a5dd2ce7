// RUN: %each -p convert-tensors-to-graph | filecheck %s

// A product that starts from zeros is one reduction, and its maps imply a requirement.
// CHECK-LABEL: graph.func @main[a_0, a_1, b_0]
// CHECK-SAME:    requires [a_1 == b_0 else "{{.*}}linalg.matvec: axis 1 of operand 0 and
// CHECK:         graph.compute [#i0] : !graph.tensor<f32[a_0]>
// CHECK-NEXT:      %[[SUM:.*]] = loop.reduce addf [#k0 < a_1]
// CHECK-NOT:       arith.addf
// CHECK:           loop.yield %[[SUM]]
func.func @product(%a: tensor<?x?xf32>, %b: tensor<?xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %m = tensor.dim %a, %c0 : tensor<?x?xf32>
  %empty = tensor.empty(%m) : tensor<?xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<?xf32>) -> tensor<?xf32>
  %c = linalg.matvec ins(%a, %b : tensor<?x?xf32>, tensor<?xf32>) outs(%zeros : tensor<?xf32>) -> tensor<?xf32>
  return %c : tensor<?xf32>
}

// -----

// A read that a test keeps in range is one guarded load.
// CHECK-LABEL: graph.func @main
// CHECK:         loop.load %x[#i0] if [#i0 < x_0] else (1.0
// CHECK-NOT:     loop.check
func.func @guarded(%x: tensor<?xf32>) -> tensor<8xf32> {
  %c0 = arith.constant 0 : index
  %one = arith.constant 1.0 : f32
  %n = tensor.dim %x, %c0 : tensor<?xf32>
  %y = tensor.generate {
  ^bb0(%i: index):
    %inside = arith.cmpi slt, %i, %n : index
    %e = scf.if %inside -> (f32) {
      %read = tensor.extract %x[%i] : tensor<?xf32>
      scf.yield %read : f32
    } else {
      scf.yield %one : f32
    }
    tensor.yield %e : f32
  } : tensor<8xf32>
  return %y : tensor<8xf32>
}

// -----

// A body that is no reduction runs its reduced loop step by step.
// CHECK-LABEL: graph.func @main
// CHECK:         graph.loop [#step < x_1] carrying 1
func.func @recurrence(%x: tensor<4x?xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
  %z = linalg.reduce { arith.divf } ins(%x : tensor<4x?xf32>) outs(%y : tensor<4xf32>) dimensions = [1]
  return %z : tensor<4xf32>
}

// -----

// A size that is an argument is measured.
// CHECK-LABEL: graph.func @main
// CHECK:         graph.measure [found] =
// CHECK:         graph.compute [#i0] : !graph.tensor<f32[found]>
func.func @sized(%x: f32, %n: index) -> tensor<?xf32> {
  %y = tensor.splat %x[%n] : tensor<?xf32>
  return %y : tensor<?xf32>
}
