// RUN: lamina-opt %s -p loop-pack-constants | filecheck %s

// CHECK: loop.func @f([[PACKED:%.*]]: !loop.buffer<i8[2, 2], constant>) -> (i8) {
// CHECK-NEXT: loop.load [[PACKED]][0, 1]
loop.func @f(%w: !loop.buffer<i8[4], constant>) -> (i8) {
  %p = loop.pack [#i, #j] : !loop.buffer<i8[2, 2], constant> {
    %e = loop.load %w[#i + 2 * #j] : i8
    loop.yield %e : i8
  }
  %v = loop.load %p[0, 1] : i8
  loop.return(%v)
}

// CHECK: loop.func @main
// CHECK-NEXT: [[C:%.*]] = loop.constant i8[2, 2] [1, 3, 2, 4]
// CHECK-NEXT: loop.call @f([[C]])
loop.func @main() {
  %w = loop.constant i8[4] [1, 2, 3, 4]
  %v = loop.call @f(%w) : i8
}
