// RUN: %roundtrip

loop.func @f(%a: !loop.buffer<i32[S, 32, 16]>, %b: !loop.buffer<i32[S, 16, 8]>, %c: !loop.buffer<i32[32, 8]>, %d: !loop.buffer<f32[32, 8]>) {
  // CHECK: loop.multiply_tiles %a, %b swapped into %c rows 32
  loop.multiply_tiles u8_i8 %a, %b swapped into %c rows 32
  // CHECK-NEXT: loop.multiply_tiles bf16_bf16 %a, %b into %d rows min(S, 32)
  loop.multiply_tiles bf16_bf16 %a, %b into %d rows min(S, 32)
}
