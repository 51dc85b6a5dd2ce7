// RUN: not lamina compile %s -o %t.lam 2>&1 | filecheck %s

// CHECK: Lamina does not support:
// CHECK-NEXT: stablehlo.all_reduce, at {{.*}}unsupported.mlir:10
// CHECK-NEXT: stablehlo.custom_call @mine, at {{.*}}unsupported.mlir:11
// CHECK-NEXT: stablehlo.complex, at
// CHECK-NEXT: the type tensor<2xcomplex<f32>>, at
// CHECK-NEXT: stablehlo.partition_id, at
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = "stablehlo.all_reduce"(%x) : (tensor<2xf32>) -> tensor<2xf32>
  %1 = stablehlo.custom_call @mine(%0) : (tensor<2xf32>) -> tensor<2xf32>
  %2 = stablehlo.complex %0, %1 : tensor<2xcomplex<f32>>
  %3 = stablehlo.partition_id : tensor<ui32>
  %4 = stablehlo.convert %3 : (tensor<ui32>) -> tensor<f32>
  return %1 : tensor<2xf32>
}
