// RUN: lamina-opt %s -p '%avx2,convert-to-llvm' | filecheck %s

// CHECK: lamina.signature = {{.*}}errors\22: [\22too small\22]
// CHECK: llvm.func @lamina_main({{.*}}: i64, {{.*}}: !llvm.ptr, {{.*}}: !llvm.ptr, {{.*}}: !llvm.ptr) -> i32
// CHECK: llvm.masked.gather
// CHECK: llvm.masked.store
// CHECK: llvm.cond_br
loop.func @main(%x: !loop.buffer<f32[N, 20]>, %y: !loop.buffer<f32[N]>) attributes {inputs = ["x"], outputs = ["y"]} {
  loop.lanes [#i < 8] {
    %v = loop.load %x[#i, 0] if [#i < N] else (0.0 : f32) : vector<8xf32>
    loop.store %v, %y[#i] if [#i < N]
  }
  %n = loop.index N : i64
  %four = loop.index 4 : i64
  %ok = loop.compare slt %four, %n : i1
  %same = loop.check %ok, %n else "too small" : i1, i64
}
