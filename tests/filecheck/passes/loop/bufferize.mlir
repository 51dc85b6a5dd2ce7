// RUN: lamina-opt %s -p graph-expand,loop-bufferize | filecheck %s

// A result is written in place. One that is an input gets a copy.
// CHECK: loop.func @main[N](%x: !loop.buffer<f32[N]>, [[FIRST:%.*]]: !loop.buffer<f32[N]>, [[SECOND:%.*]]: !loop.buffer<f32[N]>)
// CHECK-NEXT: [[T:%.*]] = loop.alloc
// CHECK: loop.compute [[T]]
// CHECK: loop.compute [[FIRST]]
// CHECK: loop.compute [[SECOND]]
// CHECK-NEXT: loop.load %x[#i0]
graph.func @main(%x: !graph.tensor<f32[N]>) {
  %a = graph.apply "exp"(%x) : !graph.tensor<f32[N]>
  %b = graph.apply "exp"(%a) : !graph.tensor<f32[N]>
  graph.return %b, %x
}
