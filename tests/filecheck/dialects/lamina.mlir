// RUN: lamina-opt %s | lamina-opt | filecheck %s

// The bytes of one element stand for all. A constant's name is a digest of what it holds.
// CHECK:      lamina.version = 2
// CHECK:      graph.constant f32[64] "[[NAME:[0-9a-f]+]]"
// CHECK:      lamina.data "[[NAME]]" "0000803f"
// CHECK-NOT:  lamina.data
graph.func @main() {
  %0 = graph.constant f32[64] "ones"
  graph.return %0
}
lamina.data "ones" "0000803f"
lamina.data "unused" "00"
