// RUN: %opt %s -p graph-simplify | filecheck %s --check-prefix FOLD
// RUN: %opt %s -p graph-convert,graph-expand,graph-fuse | filecheck %s

// FOLD: [[SQUARE:%.*]] = fixed.mul %x, %x
// FOLD-NEXT: fixed.add [[SQUARE]], %x

// The function takes integers, and all its ops become one stage.
// CHECK: graph.func @main[N](%x: !graph.tensor<i16[N]>)
// CHECK-NEXT: [[Y:%.*]] = graph.compute
// CHECK-NOT: graph.compute
// CHECK: graph.return [[Y]]
graph.func @main(%x: !fixed.tensor<i16[N], 8>) {
  %square = fixed.mul %x, %x : !fixed.tensor<i16[N], 8>
  %wide = fixed.decode %square : !fixed.tensor<i16[N], 8> to !graph.tensor<f32[N]>
  %again = fixed.encode %wide : !graph.tensor<f32[N]> to !fixed.tensor<i16[N], 8>
  %y = fixed.add %again, %x : !fixed.tensor<i16[N], 8>
  graph.return %y
}
