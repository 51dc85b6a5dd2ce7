// RUN: %roundtrip

// Version 1 had these ops in a dialect of its own.
llvm.func @f(%x: vector<4xf32>, %i: vector<4xi64>, %p: !llvm.ptr) {
  // CHECK: llvm.fcmp "olt" %x, %x : vector<4xf32>
  %less = llvmx.fcmp "olt" %x, %x : vector<4xf32> -> vector<4xi1>
  // CHECK-NEXT: llvm.uitofp %i : vector<4xi64> to vector<4xf32>
  %y = llvmx.uitofp %i : vector<4xi64> to vector<4xf32>
  // CHECK-NEXT: llvm.select %less, %x, %y : vector<4xi1>, vector<4xf32>
  %z = llvmx.select %less, %x, %y : vector<4xi1>, vector<4xf32>
  // CHECK-NEXT: llvm.getelementptr %p[%i] : (!llvm.ptr, vector<4xi64>) -> vector<4x!llvm.ptr>, f32
  %each = llvmx.getelementptr %p[%i] : (!llvm.ptr, vector<4xi64>) -> vector<4x!llvm.ptr>, f32
  llvm.return
}
