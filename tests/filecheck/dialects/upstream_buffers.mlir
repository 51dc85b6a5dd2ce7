// RUN: %roundtrip

// The forms that xDSL's own dialects do not read.

#set = affine_set<(d0)[s0] : (d0 - 2 >= 0, s0 - d0 * 2 == 0)>
// CHECK: "memref.global"() <{sym_visibility = "private", constant, sym_name = "table"
memref.global "private" constant @table : memref<3xf32> = dense<[1.0, 2.0, 3.0]> {alignment = 64 : i64}
memref.global @scratch : memref<3xf32> = uninitialized
memref.global "private" @outside : memref<3xf32>
func.func @memrefs(%a: memref<?x8xf32>, %n: index, %x: f32, %shape: memref<1xindex>, %c: i1, %k: memref<4xi32>, %j: i32) {
  %0 = memref.get_global @table : memref<3xf32>
  %1 = memref.alloc(%n) {alignment = 64 : i64} : memref<?xf32>
  %2 = memref.alloca(%n)[%n] : memref<?xf32, strided<[?]>>
  // CHECK: memref.realloc %{{.*}}(%n) : memref<?xf32> to memref<?xf32>
  %3 = memref.realloc %1(%n) : memref<?xf32> to memref<?xf32>
  %4 = memref.subview %a[%n, 0] [1, 4] [1, 2] : memref<?x8xf32> to memref<4xf32, strided<[2], offset: ?>>
  %5 = memref.cast %a : memref<?x8xf32> to memref<*xf32>
  %6 = memref.rank %5 : memref<*xf32>
  %7 = memref.dim %a, %n : memref<?x8xf32>
  // CHECK: permutation = affine_map<(d0, d1) -> (d1, d0)>
  %8 = memref.transpose %a (i, j) -> (j, i) : memref<?x8xf32> to memref<8x?xf32, strided<[1, 8]>>
  %9 = memref.collapse_shape %a [[0, 1]] : memref<?x8xf32> into memref<?xf32>
  %10 = memref.expand_shape %9 [[0, 1]] output_shape [%n, 2] : memref<?xf32> into memref<?x2xf32>
  %11 = memref.reshape %a(%shape) : (memref<?x8xf32>, memref<1xindex>) -> memref<?xf32>
  %base, %offset, %sizes:2, %strides:2 = memref.extract_strided_metadata %a : memref<?x8xf32> -> memref<f32>, index, index, index, index, index
  %12 = memref.reinterpret_cast %5 to offset: [%n], sizes: [4], strides: [-1] : memref<*xf32> to memref<4xf32, strided<[-1], offset: ?>>
  %13 = memref.extract_aligned_pointer_as_index %a : memref<?x8xf32> -> index
  %14 = memref.assume_alignment %a, 16 : memref<?x8xf32>
  %15 = memref.memory_space_cast %a : memref<?x8xf32> to memref<?x8xf32, 1>
  %16 = memref.atomic_rmw addf %x, %1[%n] : (f32, memref<?xf32>) -> f32
  // CHECK: <{kind = 15 : i64}>
  %m1 = memref.atomic_rmw xori %j, %k[%n] : (i32, memref<4xi32>) -> i32
  %m2 = memref.atomic_rmw minnumf %x, %1[%n] : (f32, memref<?xf32>) -> f32
  %17 = memref.generic_atomic_rmw %1[%n] : memref<?xf32> {
  ^bb0(%old: f32):
    memref.atomic_yield %old : f32
  }
  %18 = memref.alloca_scope -> (f32) {
    memref.alloca_scope.return %x : f32
  }
  %19 = memref.load %1[%n] {alignment = 4 : i64, nontemporal = true} : memref<?xf32>
  memref.store %x, %1[%n] {alignment = 4 : i64} : memref<?xf32>
  memref.prefetch %1[%n], read, locality<3>, data : memref<?xf32>
  memref.copy %0, %1 : memref<3xf32> to memref<?xf32>
  %20:2 = memref.distinct_objects %0, %1 : memref<3xf32>, memref<?xf32>
  %21 = bufferization.clone %1 : memref<?xf32> to memref<?xf32>
  %22 = bufferization.to_tensor %1 restrict writable : memref<?xf32> to tensor<?xf32>
  %23 = bufferization.to_buffer %22 read_only : tensor<?xf32> to memref<?xf32, strided<[?], offset: ?>>
  // CHECK: operandSegmentSizes = array<i32: 2, 2, 1>
  %24 = bufferization.dealloc (%1, %base : memref<?xf32>, memref<f32>) if (%c, %c) retain (%3 : memref<?xf32>)
  %25 = bufferization.dealloc retain (%3 : memref<?xf32>)
  bufferization.dealloc (%1 : memref<?xf32>) if (%c)
  bufferization.materialize_in_destination %22 in writable %1 : (tensor<?xf32>, memref<?xf32>) -> ()
  %26 = bufferization.alloc_tensor(%n) : tensor<?xf32>
  %27 = bufferization.materialize_in_destination %22 in %26 : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
  %28 = memref.alloc() : memref<f32>
  %29 = memref.expand_shape %28 [] output_shape [1] : memref<f32> into memref<1xf32>
  %30 = memref.collapse_shape %29 [] : memref<1xf32> into memref<f32>
  %31 = ub.poison : i32
  memref.dealloc %3 : memref<?xf32>
  return
}
func.func @structured(%n: index, %x: f32, %c: i1, %j: i32, %t: tensor<?xf32>) {
  // CHECK: } {unsignedCmp}
  %0 = scf.for unsigned %i = %j to %j step %j iter_args(%s = %x) -> f32 : i32 {
    scf.yield %s : f32
  }
  scf.for %i = %n to %n step %n {
  } {note = 1}
  scf.if %c {
  }
  %1 = scf.if %c -> f32 {
    scf.yield %x : f32
  } else {
    scf.yield %x : f32
  }
  scf.while : () -> () {
    scf.condition(%c)
  } do {
    scf.yield
  }
  %2 = scf.while (%s = %x) : (f32) -> index {
    scf.condition(%c) %n : index
  } do {
  ^bb0(%i: index):
    scf.yield %x : f32
  } attributes {note}
  // CHECK: operandSegmentSizes = array<i32: 2, 2, 2, 2>
  %3:2 = scf.parallel (%i, %k) = (%n, %n) to (%n, %n) step (%n, %n) init (%x, %j) -> (f32, i32) {
    scf.reduce(%x, %j : f32, i32) {
    ^bb0(%a: f32, %b: f32):
      scf.reduce.return %a : f32
    }, {
    ^bb0(%a: i32, %b: i32):
      scf.reduce.return %a : i32
    }
  }
  scf.parallel (%i) = (%n) to (%n) step (%n) {
  }
  // CHECK: staticLowerBound = array<i64: 0, 0>, staticUpperBound = array<i64: 4, -9223372036854775808>
  scf.forall (%i, %k) in (4, %n) {
  }
  %4 = scf.forall (%i) = (1) to (%n) step (2) shared_outs(%o = %t) -> (tensor<?xf32>) {
    scf.forall.in_parallel {
    }
  }
  // CHECK: case -2 {
  scf.index_switch %n
  case -2 {
    scf.yield
  }
  default {
  }
  %5:2 = scf.index_switch %n -> f32, index
  default {
    scf.yield %x, %n : f32, index
  }
  %6 = scf.execute_region -> f32 no_inline {
    scf.yield %x : f32
  }
  scf.execute_region {
    scf.yield
  }
  return
}
func.func @affine(%a: memref<?x8xf32>, %n: index, %x: f32) {
  %0 = affine.apply affine_map<(d0)[s0] -> (d0 * s0 + d0 floordiv s0 - d0 mod s0)>(%n)[%n]
  %1 = affine.min affine_map<()[s0] -> (s0, 4)>()[%n]
  %2 = affine.max affine_map<(d0) -> (d0 ceildiv 2, 4)>(%n)
  %3 = affine.for %i = max affine_map<()[s0] -> (s0, 0)>()[%n] to %n step 2 iter_args(%s = %x) -> (f32) {
    // CHECK: affine_map<(d0, d1)[s0] -> ((d0 + s0), ((d1 * -1) mod 8))>
    %v = affine.load %a[%i + symbol(%n), -%i mod 8] : memref<?x8xf32>
    affine.store %v, %a[%i * symbol(%n), 0] : memref<?x8xf32>
    affine.prefetch %a[%i, 0], read, locality<3>, data : memref<?x8xf32>
    affine.if #set(%i)[%n] {
    }
    %w = affine.if #set(%i)[%n] -> f32 {
      affine.yield %v : f32
    } else {
      affine.yield %s : f32
    }
    affine.yield %w : f32
  }
  affine.for %i = -2 to affine_map<()[s0] -> (s0 - 1)>()[%n] {
    // CHECK: lowerBoundsGroups = dense<[1, 2]>
    affine.parallel (%j, %k) = (0, max(%i, 1)) to (min(symbol(%n), %i + 4), 8) step (2, 1) {
    }
  }
  // CHECK: reductions = [0 : i64, 4 : i64]
  %4:2 = affine.parallel (%i) = (0) to (symbol(%n)) reduce ("addf", "maximumf") -> (f32, f32) {
    affine.yield %x, %x : f32, f32
  }
  %5:2 = affine.delinearize_index %n into (%n, 4) : index, index
  %6 = affine.linearize_index disjoint [%n, %n] by (4) : index
  return
}
func.func @branches(%c: i1, %j: i32, %n: index) {
  cf.assert %c, "no"
  // CHECK: cf.cond_br %c, ^{{.*}}(%j : i32), ^
  cf.cond_br %c weights([1, 2]), ^bb1(%j : i32), ^bb2
^bb1(%k: i32):
  cf.switch %k : i32, [default: ^bb2, 1: ^bb1(%j : i32), -4: ^bb3]
^bb2:
  cf.switch %j : i32, [default: ^bb3]
^bb3:
  cf.br ^bb4
^bb4:
  return
}
