// RUN: %roundtrip

llvm.func @f(%x: vector<4xf32>, %i: vector<4xi64>, %p: !llvm.ptr) {
  // CHECK: llvm.fcmp "olt" %x, %x : vector<4xf32>
  %less = llvm.fcmp "olt" %x, %x : vector<4xf32>
  // CHECK-NEXT: llvm.uitofp %i : vector<4xi64> to vector<4xf32>
  %y = llvm.uitofp %i : vector<4xi64> to vector<4xf32>
  // CHECK-NEXT: llvm.select %less, %x, %y : vector<4xi1>, vector<4xf32>
  %z = llvm.select %less, %x, %y : vector<4xi1>, vector<4xf32>
  // CHECK-NEXT: llvm.getelementptr %p[%i] : (!llvm.ptr, vector<4xi64>) -> vector<4x!llvm.ptr>, f32
  %each = llvm.getelementptr %p[%i] : (!llvm.ptr, vector<4xi64>) -> vector<4x!llvm.ptr>, f32
  llvm.return
}
