// RUN: lamina-opt %s -p loop-expand-math | filecheck %s

// CHECK-NOT: math.exp {{.*}} : f32
// CHECK: math.fma
// CHECK: math.exp {{.*}} : f64
loop.func @f(%x: !loop.buffer<f32[]>) {
  %v = loop.load %x[] : f32
  %single = math.exp %v : f32
  %w = loop.convert extf %single : f64
  %double = math.exp %w : f64
}
