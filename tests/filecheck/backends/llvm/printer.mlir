// RUN: %invalid -t 'll{optimize=false}' | filecheck %s

// CHECK: define internal float @"a b"(float %v0) noinline {
// CHECK: fmul float %v0, 0x3FE0000000000000
llvm.func internal @"a b"(%x: f32) -> f32 attributes {passthrough = ["noinline"]} {
  %half = llvm.mlir.constant(0.5 : f32) : f32
  %y = llvm.fmul %x, %half : f32
  llvm.return %y : f32
}

// -----

// CHECK: the LLVM printer does not know mystery
llvm.func @f(%x: f32) {
  %y = llvm.fmul %x, %x {mystery} : f32
  llvm.return
}
