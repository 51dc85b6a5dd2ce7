// RUN: lamina-opt %s -p loop-expand-math | lamina-opt | filecheck %s
// RUN: lamina-opt %s -p 'loop-expand-math{only=exp}' | filecheck %s --check-prefix ONLY

// CHECK-NOT: math.exp
// CHECK: math.fma
// CHECK-NOT: math.sin
// CHECK: loop.fall_back "sin"(%v) if %{{.*}} else %{{.*}} : i1, f32
// CHECK: math.erf {{.*}} : f64

// ONLY-NOT: math.exp
// ONLY: math.sin
loop.func @f(%x: !loop.buffer<f32[]>) {
  %v = loop.load %x[] : f32
  %single = math.exp %v : f32
  %sine = math.sin %v : f32
  %w = loop.convert extf %single : f64
  %double = math.erf %w : f64
}
