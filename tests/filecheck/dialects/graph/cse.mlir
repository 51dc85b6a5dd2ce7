// RUN: xdsl-opt %s -p cse | filecheck %s

// Stages that differ only in a type inside them stay apart, and equal ones merge.
// CHECK: [[BYTE:%.*]] = graph.compute
// CHECK: [[SHORT:%.*]] = graph.compute
// CHECK-NOT: graph.compute
// CHECK: graph.return [[BYTE]], [[SHORT]], [[BYTE]]
graph.func @main(%x: !graph.tensor<i32[1]>) {
  %a = graph.compute [#i] : !graph.tensor<i32[1]> {
    %v = loop.load %x[#i] : i32
    %narrow = arith.trunci %v : i32 to i8
    %wide = arith.extsi %narrow : i8 to i32
    loop.yield %wide : i32
  }
  %b = graph.compute [#i] : !graph.tensor<i32[1]> {
    %v = loop.load %x[#i] : i32
    %narrow = arith.trunci %v : i32 to i16
    %wide = arith.extsi %narrow : i16 to i32
    loop.yield %wide : i32
  }
  %c = graph.compute [#i] : !graph.tensor<i32[1]> {
    %v = loop.load %x[#i] : i32
    %narrow = arith.trunci %v : i32 to i8
    %wide = arith.extsi %narrow : i8 to i32
    loop.yield %wide : i32
  }
  graph.return %a, %b, %c
}
