// RUN: %invalid -p convert-buffers-to-loop

memref.global @count : memref<i32> = dense<0>
func.func @f(%v: i32) {
  %count = memref.get_global @count : memref<i32>
  // expected-error @+1 {{this writes the global @count, but a program keeps nothing}}
  memref.store %v, %count[] : memref<i32>
  return
}

// -----

memref.global "private" @elsewhere : memref<i32>
func.func @f() {
  // expected-error @+1 {{does not hold the contents of the global @elsewhere}}
  %0 = memref.get_global @elsewhere : memref<i32>
  return
}

// -----

// expected-error @+1 {{the argument x needs a rank}}
func.func @f(%x: memref<*xf32>) {
  return
}

// -----

func.func @f(%go: i1, %x: memref<?xf32>, %size: memref<index>) -> memref<?xf32> {
  %0 = scf.if %go -> memref<?xf32> {
    %n = memref.load %size[] : memref<index>
    // expected-error @+1 {{its size needs a bound that is known before}}
    %new = memref.alloc(%n) : memref<?xf32>
    scf.yield %new : memref<?xf32>
  } else {
    scf.yield %x : memref<?xf32>
  }
  return %0 : memref<?xf32>
}

// -----

func.func @f(%go: i1, %x: memref<2xf32>, %y: memref<f32>) {
  %a = memref.cast %x : memref<2xf32> to memref<*xf32>
  %b = memref.cast %y : memref<f32> to memref<*xf32>
  // expected-error @+1 {{a memref's rank cannot depend on control flow}}
  %0 = arith.select %go, %a, %b : memref<*xf32>
  return
}

// -----

func.func @f(%x: memref<f32>, %y: memref<f32>) {
  memref.copy %x, %y : memref<f32> to memref<f32>
  // expected-error @+1 {{cannot be in the same allocation as another of its arguments}}
  func.call @f(%x, %x) : (memref<f32>, memref<f32>) -> ()
  return
}

// -----

// expected-error @+1 {{@f is recursive, so it can return only scalars}}
func.func @f(%x: memref<f32>) -> memref<f32> {
  %0 = func.call @f(%x) : (memref<f32>) -> memref<f32>
  return %0 : memref<f32>
}

// -----

func.func @f(%x: memref<4xf32>) {
  // expected-error @+1 {{the result is f32[4], but is declared as memref<4xi32>}}
  %0 = memref.cast %x : memref<4xf32> to memref<4xi32>
  return
}

// -----

func.func @f(%go: i1, %v: f32) {
  // expected-error @+1 {{scf.if: () is passed where (f32) is expected}}
  %0 = scf.if %go -> f32 {
    scf.yield %v : f32
  }
  return
}

// -----

func.func @f(%v: f32) {
  // expected-error @+1 {{cf.br does not pass the values that are due}}
  cf.br ^next(%v : f32)
^next(%w: i32):
  return
}

// -----

func.func @f(%go: i1) -> index {
  cf.cond_br %go, ^define, ^use
^define:
  %n = arith.constant 1 : index
  cf.br ^use
^use:
  // expected-error @+1 {{uses a value before it is defined}}
  return %n : index
}

// -----

func.func @f() {
  cf.br ^next
^next:
  return
// expected-error @+1 {{the block ^next is defined twice}}
^next:
  return
}
