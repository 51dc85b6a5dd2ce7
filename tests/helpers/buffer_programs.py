"""Programs on memrefs, written by hand, each with its arguments and its meaning in NumPy."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

RANDOM = np.random.default_rng(0)
CONSTANTS = "".join(f"%c{n} = arith.constant {n} : index\n" for n in range(5)) + (
    "%zero = arith.constant 0.0 : f32\n%one = arith.constant 1.0 : f32\n"
)
ANY = "strided<[?], offset: ?>"


def floats(*shape):
    """Small whole numbers, so that no order of summing rounds."""
    return RANDOM.integers(-4, 5, shape).astype(np.float32)


def function(signature, body, name="main"):
    """The body may use `%c0` to `%c4`, `%zero` and `%one`."""
    end = "" if "return" in body.replace(".return", "") else "return"
    return f"func.func @{name}{signature} {{\n{CONSTANTS}{body}\n{end}\n}}\n"


@dataclass(frozen=True)
class Case:
    text: str
    calls: list
    """The arguments of each call."""
    reference: Callable
    """Writes its arguments as the program does, and returns its results."""


CASES = {}


def case(signature, body, *calls, before=""):
    def add(reference):
        CASES[reference.__name__] = Case(before + function(signature, body), calls, reference)

    return add


# Loops and branches


@case(
    "(%a: memref<?x?xf32>, %b: memref<?x?xf32>, %c: memref<?x?xf32>)",
    "linalg.matmul ins(%a, %b : memref<?x?xf32>, memref<?x?xf32>) outs(%c : memref<?x?xf32>)",
    *[
        (floats(m, k), floats(k, n), floats(m, n))
        for m, k, n in ((37, 9, 20), (2, 0, 3), (0, 2, 3))
    ],
)
def matmul(a, b, c):
    c += a @ b


@case(
    "(%x: memref<?xf32>, %start: index, %stop: index, %step: index) -> (f32, index)",
    """%r:2 = scf.for %i = %start to %stop step %step iter_args(%s = %zero, %last = %c0)
         -> (f32, index) {
      %v = memref.load %x[%i] : memref<?xf32>
      %t = arith.addf %s, %v : f32
      memref.store %t, %x[%i] : memref<?xf32>
      scf.yield %t, %i : f32, index
    }
    return %r#0, %r#1 : f32, index""",
    *[(floats(9), *bounds) for bounds in ((0, 9, 1), (2, 8, 3), (5, -7, 2), (1, 2, 2**62))],
)
def running_sum(x, start, stop, step):
    total, last = np.float32(0), 0
    for last in range(start, stop, step):
        x[last] = total = total + x[last]
    return total, last


@case(
    "(%start: i8, %stop: i8) -> (i32, i32)",
    """%step = arith.constant 1 : i8
    %none = arith.constant 0 : i32
    %a = scf.for %i = %start to %stop step %step iter_args(%s = %none) -> (i32) : i8 {
      %w = arith.extsi %i : i8 to i32
      %t = arith.addi %s, %w : i32
      scf.yield %t : i32
    }
    %b = scf.for unsigned %i = %start to %stop step %step iter_args(%s = %none) -> (i32) : i8 {
      %w = arith.extui %i : i8 to i32
      %t = arith.addi %s, %w : i32
      scf.yield %t : i32
    }
    return %a, %b : i32, i32""",
    *[(-100, 120), (3, -2), (5, 5)],
)
def narrow_counters(start, stop):
    return sum(range(start, stop)), sum(range(start % 256, stop % 256))


@case(
    "(%n: index) -> index",
    """%r:2 = scf.while (%x = %n, %steps = %c0) : (index, index) -> (index, index) {
      %go = arith.cmpi ne, %x, %c1 : index
      scf.condition(%go) %steps, %x : index, index
    } do {
    ^bb0(%steps: index, %x: index):
      %rest = arith.remsi %x, %c2 : index
      %next = scf.index_switch %rest -> index
      case 0 {
        %half = arith.divsi %x, %c2 : index
        scf.yield %half : index
      }
      default {
        %up = affine.apply affine_map<(d0) -> (3 * d0 + 1)>(%x)
        scf.yield %up : index
      }
      %more = arith.addi %steps, %c1 : index
      scf.yield %next, %more : index, index
    }
    return %r#0 : index""",
    *[(1,), (6,), (27,)],
)
def collatz(n):
    steps = 0
    while n != 1:
        n, steps = 3 * n + 1 if n % 2 else n // 2, steps + 1
    return steps


@case(
    "(%x: memref<?x?xf32>, %counts: memref<4xf32>) -> (f32, f32)",
    """%m = memref.dim %x, %c0 : memref<?x?xf32>
    %n = memref.dim %x, %c1 : memref<?x?xf32>
    scf.forall (%i, %j) in (%m, %n) {
      %v = memref.load %x[%i, %j] : memref<?x?xf32>
      %w = arith.addf %v, %one : f32
      memref.store %w, %x[%i, %j] : memref<?x?xf32>
    }
    scf.parallel (%i, %j) = (%c0, %c0) to (%m, %n) step (%c1, %c1) {
      %k = arith.remui %j, %c4 : index
      %old = memref.atomic_rmw addf %one, %counts[%k] : (f32, memref<4xf32>) -> f32
    }
    %sum = scf.parallel (%i, %j) = (%c0, %c1) to (%m, %n) step (%c1, %c2) init (%one) -> f32 {
      %v = memref.load %x[%i, %j] : memref<?x?xf32>
      scf.reduce(%v : f32) {
      ^bb0(%a: f32, %b: f32):
        %t = arith.addf %a, %b : f32
        scf.reduce.return %t : f32
      }
    }
    %most = affine.parallel (%i, %j) = (0, 0) to (symbol(%m), min(symbol(%n), 3))
        reduce ("maximumf") -> f32 {
      %v = affine.load %x[%i, %j] : memref<?x?xf32>
      affine.yield %v : f32
    }
    return %sum, %most : f32, f32""",
    *[(floats(300, 500), floats(4)), (floats(0, 5), floats(4))],
)
def parallel_loops(x, counts):
    x += 1
    counts += np.bincount(np.arange(x.shape[1]) % 4) * len(x)
    return 1 + x[:, 1::2].sum(), x[:, :3].max(initial=-np.inf)


@case(
    "(%out: memref<21x6xindex>, %shift: index, %d: index)",
    """affine.for %i = -10 to 11 {
      %a = affine.apply affine_map<(d0)[s0] -> ((d0 + s0) mod 4)>(%i)[%shift]
      %b = affine.apply affine_map<(d0) -> (d0 floordiv 3 * 100 + d0 ceildiv 3)>(%i)
      %c = affine.apply affine_map<(d0)[s0] -> (d0 mod s0 + d0 floordiv s0 * 100)>(%i)[%d]
      %e = affine.max affine_map<(d0)[s0] -> (d0 * s0, d0 mod 5 - 2)>(%i)[%d]
      %f = affine.if affine_set<(d0) : (d0 + 4 >= 0, d0 mod 3 == 0)>(%i) -> index {
        affine.yield %c1 : index
      } else {
        affine.yield %c2 : index
      }
      %g:2 = affine.delinearize_index %i into (4) : index, index
      %h = affine.linearize_index [%g#1, %g#0] by (100) : index
      affine.store %a, %out[%i + 10, 0] : memref<21x6xindex>
      affine.store %b, %out[%i + 10, 1] : memref<21x6xindex>
      affine.store %c, %out[%i + 10, 2] : memref<21x6xindex>
      affine.store %e, %out[%i + 10, 3] : memref<21x6xindex>
      affine.store %f, %out[%i + 10, 4] : memref<21x6xindex>
      affine.store %h, %out[(%i - 11) mod 21, 5] : memref<21x6xindex>
    }""",
    *[(np.zeros((21, 6), np.int64), shift, d) for shift, d in ((0, 1), (-7, 3))],
)
def affine_arithmetic_on_negatives(out, shift, d):
    for i in range(-10, 11):
        out[i + 10] = (
            *((i + shift) % 4, i // 3 * 100 - (-i // 3), i % d + i // d * 100),
            *(max(i * d, i % 5 - 2), 1 if i >= -4 and i % 3 == 0 else 2, i % 4 * 100 + i // 4),
        )


# Graphs of blocks


@case(
    "(%x: memref<?x?xf32>, %wanted: f32) -> (index, index)",
    """%m = memref.dim %x, %c0 : memref<?x?xf32>
      %n = memref.dim %x, %c1 : memref<?x?xf32>
      cf.br ^rows(%c0 : index)
    ^rows(%i: index):
      %more = arith.cmpi slt, %i, %m : index
      cf.cond_br %more, ^row, ^missing
    ^row:
      %row = memref.subview %x[%i, 0] [1, %n] [1, 1]
        : memref<?x?xf32> to memref<?xf32, strided<[1], offset: ?>>
      %below = arith.addi %i, %c1 : index
      cf.br ^columns(%c0 : index)
    ^columns(%j: index):
      %done = arith.cmpi sge, %j, %n : index
      cf.cond_br %done, ^rows(%below : index), ^look
    ^look:
      %v = memref.load %row[%j] : memref<?xf32, strided<[1], offset: ?>>
      memref.store %zero, %row[%j] : memref<?xf32, strided<[1], offset: ?>>
      %found = arith.cmpf oeq, %v, %wanted : f32
      %right = arith.addi %j, %c1 : index
      cf.cond_br %found, ^found, ^columns(%right : index)
    ^found:
      return %i, %j : index, index
    ^missing:
      return %m, %n : index, index""",
    *[(np.arange(12, dtype=np.float32).reshape(3, 4), x) for x in (0.0, 6.0, 99.0)],
)
def early_return(x, wanted):
    for at in np.ndindex(x.shape):
        value, x[at] = x[at], 0
        if value == wanted:
            return at
    return x.shape


@case(
    "(%start: i8, %n: index) -> index",
    """cf.switch %start : i8, [default: ^never, -1: ^double(%c1 : index), 7: ^add(%c1 : index)]
    ^double(%a: index):
      %b = arith.muli %a, %c2 : index
      cf.br ^add(%b : index)
    ^add(%c: index):
      %d = arith.addi %c, %c3 : index
      %small = arith.cmpi slt, %d, %n : index
      cf.cond_br %small, ^double(%d : index), ^end
    ^dead:
      cf.br ^add(%c0 : index)
    ^never:
      ub.unreachable
    ^end:
      return %d : index""",
    *[(-1, 100), (7, 100), (7, 0)],
)
def loop_with_two_entries(start, n):
    value = 5 if start == -1 else 4
    while value < n:
        value = 2 * value + 3
    return value


# Views


@case(
    "(%x: memref<?x6xf32>, %row: index, %n: index) -> (memref<?xf32>, f32)",
    """%column = memref.subview %x[%row, 4] [%n, 1] [-1, 1]
      : memref<?x6xf32> to memref<?xf32, strided<[-6], offset: ?>>
    %kept = memref.alloc(%n) : memref<?xf32>
    memref.copy %column, %kept : memref<?xf32, strided<[-6], offset: ?>> to memref<?xf32>
    linalg.fill ins(%one : f32) outs(%column : memref<?xf32, strided<[-6], offset: ?>>)
    %flat = memref.collapse_shape %x [[0, 1]] : memref<?x6xf32> into memref<?xf32>
    %count = memref.dim %flat, %c0 : memref<?xf32>
    %half = arith.divsi %count, %c2 : index
    %pairs = memref.expand_shape %flat [[0, 1]] output_shape [%half, 2]
      : memref<?xf32> into memref<?x2xf32>
    %turned = memref.transpose %pairs (i, j) -> (j, i)
      : memref<?x2xf32> to memref<2x?xf32, strided<[1, 2]>>
    %v = memref.load %turned[%c1, %c4] : memref<2x?xf32, strided<[1, 2]>>
    return %kept, %v : memref<?xf32>, f32""",
    *[(floats(300, 6), row, n) for row, n in ((3, 3), (299, 300), (0, 0))],
)
def views_and_a_result_sized_by_data(x, row, n):
    column = x[row::-1, 4][:n]
    kept, column[:] = column.copy(), 1
    return kept, x.reshape(-1, 2).T[1, 4]


@case(
    "(%x: memref<3x?xf32, strided<[1, 5], offset: 2>>) -> f32",
    """%type = memref.cast %x : memref<3x?xf32, strided<[1, 5], offset: 2>> to memref<*xf32>
    %row = memref.reinterpret_cast %type to offset: [3], sizes: [2], strides: [5]
      : memref<*xf32> to memref<2xf32, strided<[5], offset: 3>>
    %v = memref.load %row[%c1] : memref<2xf32, strided<[5], offset: 3>>
    memref.store %one, %row[%c0] : memref<2xf32, strided<[5], offset: 3>>
    return %v : f32""",
    (floats(3, 4),),
)
def strides_in_a_type_are_true(x):
    x[1, 0] = 1
    return x[1, 1]


@case(
    "(%x: memref<?xf32>, %shape: memref<2xi32>) -> memref<?x?xf32>",
    """%r = memref.reshape %x(%shape) : (memref<?xf32>, memref<2xi32>) -> memref<?x?xf32>
    return %r : memref<?x?xf32>""",
    (floats(12), np.array([3, 4], np.int32)),
)
def reshape(x, shape):
    return x.reshape(shape)


@case(
    "(%x: memref<40xf32>, %y: memref<40xf32>)",
    """%a = memref.subview %x[0] [39] [1] : memref<40xf32> to memref<39xf32, strided<[1]>>
    %b = memref.subview %x[1] [39] [1] : memref<40xf32> to memref<39xf32, strided<[1], offset: 1>>
    linalg.add ins(%a, %b : memref<39xf32, strided<[1]>>, memref<39xf32, strided<[1], offset: 1>>)
      outs(%b : memref<39xf32, strided<[1], offset: 1>>)
    %c = memref.subview %y[0] [39] [1] : memref<40xf32> to memref<39xf32, strided<[1]>>
    %d = memref.subview %y[1] [39] [1] : memref<40xf32> to memref<39xf32, strided<[1], offset: 1>>
    memref.copy %c, %d : memref<39xf32, strided<[1]>> to memref<39xf32, strided<[1], offset: 1>>""",
    (floats(40), floats(40)),
)
def overlapping_views(x, y):
    x[:] = x.cumsum()
    y[1:] = y[:-1].copy()


@case(
    "(%a: memref<?x?xf32>, %b: memref<?x?xf32>, %y: memref<?xf32>, %step: index)",
    """%m = memref.dim %a, %c0 : memref<?x?xf32>
    %n = memref.dim %b, %c1 : memref<?x?xf32>
    %rows = memref.reinterpret_cast %y to offset: [0], sizes: [%m, %n], strides: [%step, 1]
      : memref<?xf32> to memref<?x?xf32, strided<[?, 1]>>
    linalg.matmul ins(%a, %b : memref<?x?xf32>, memref<?x?xf32>)
      outs(%rows : memref<?x?xf32, strided<[?, 1]>>)""",
    *[(floats(20, 9), floats(9, 40), floats(800), step) for step in (0, 3, 40)],
)
def a_view_whose_elements_meet(a, b, y, step):
    for n, row in enumerate(a @ b):
        y[n * step :][: len(row)] += row


# Memrefs that control flow chooses


@case(
    "(%x: memref<?xf32>, %y: memref<?xf32>, %which: index) -> (memref<?xf32>, f32)",
    f"""%n = memref.dim %x, %c0 : memref<?xf32>
    %first = arith.cmpi eq, %which, %c0 : index
    %either = arith.select %first, %x, %y : memref<?xf32>
    %new = arith.cmpi eq, %which, %c2 : index
    %chosen = scf.if %new -> memref<?xf32> {{
      %fresh = memref.alloc(%n) : memref<?xf32>
      linalg.fill ins(%one : f32) outs(%fresh : memref<?xf32>)
      scf.yield %fresh : memref<?xf32>
    }} else {{
      scf.yield %either : memref<?xf32>
    }}
    linalg.add ins(%chosen, %chosen : memref<?xf32>, memref<?xf32>) outs(%chosen : memref<?xf32>)
    %any = memref.cast %either : memref<?xf32> to memref<?xf32, {ANY}>
    %v = memref.load %any[%c1] : memref<?xf32, {ANY}>
    return %chosen, %v : memref<?xf32>, f32""",
    *[(floats(5), floats(700), which) for which in range(3)],
)
def chosen_memref(x, y, which):
    either = y if which else x
    chosen = np.ones_like(x) if which == 2 else either
    chosen *= 2
    return chosen, either[1]


@case(
    "(%x: memref<?xf32>, %y: memref<?xf32>, %steps: index) -> (memref<?xf32>, memref<?xf32>)",
    """%r:2 = scf.for %i = %c0 to %steps step %c1 iter_args(%a = %x, %b = %y)
         -> (memref<?xf32>, memref<?xf32>) {
      %n = memref.dim %a, %c0 : memref<?xf32>
      %c = memref.alloc(%n) : memref<?xf32>
      linalg.fill ins(%one : f32) outs(%c : memref<?xf32>)
      linalg.add ins(%a, %b : memref<?xf32>, memref<?xf32>) outs(%c : memref<?xf32>)
      scf.yield %b, %c : memref<?xf32>, memref<?xf32>
    }
    return %r#0, %r#1 : memref<?xf32>, memref<?xf32>""",
    *[(floats(6), floats(6), steps) for steps in (0, 1, 2, 7)],
)
def allocations_that_outlive_two_iterations(x, y, steps):
    for _ in range(steps):
        x, y = y, x + y
    return x, y


@case(
    "(%x: memref<?xf32>) -> memref<?xf32>",
    """%n = memref.dim %x, %c0 : memref<?xf32>
    %empty = memref.alloc(%c0) : memref<?xf32>
    %r = scf.for %i = %c0 to %n step %c1 iter_args(%kept = %empty) -> (memref<?xf32>) {
      %longer = arith.addi %i, %c1 : index
      %grown = memref.realloc %kept(%longer) : memref<?xf32> to memref<?xf32>
      %v = memref.load %x[%i] : memref<?xf32>
      memref.store %v, %grown[%i] : memref<?xf32>
      scf.yield %grown : memref<?xf32>
    }
    return %r : memref<?xf32>""",
    *[(floats(n),) for n in (0, 9)],
)
def growing_vector(x):
    return x


@case(
    "(%x: memref<?xf32>, %y: memref<?xf32>, %steps: index)",
    """%r:2 = scf.for %i = %c0 to %steps step %c1 iter_args(%a = %x, %b = %y)
         -> (memref<?xf32>, memref<?xf32>) {
      linalg.add ins(%a, %b : memref<?xf32>, memref<?xf32>) outs(%b : memref<?xf32>)
      scf.yield %b, %a : memref<?xf32>, memref<?xf32>
    }""",
    *[(floats(6), floats(6), steps) for steps in (0, 3)],
)
def swapped_buffers(x, y, steps):
    for _ in range(steps):
        y += x
        x, y = y, x


# Calls, globals and tensors


@case(
    "(%x: memref<3xf32>) -> (index, memref<3xf32>)",
    """%table = memref.get_global @table : memref<3xf32>
    func.call @add(%table, %x) : (memref<3xf32>, memref<3xf32>) -> ()
    func.call @add(%x, %x) : (memref<3xf32>, memref<3xf32>) -> ()
    %r = func.call @repeat(%table, %x, %c4) : (memref<3xf32>, memref<3xf32>, index) -> index
    return %r, %table : index, memref<3xf32>""",
    (floats(3),),
    before='memref.global "private" constant @table : memref<3xf32> = dense<[1.0, 2.0, 3.0]>\n'
    + function(
        "(%a: memref<3xf32>, %b: memref<3xf32>)",
        "linalg.add ins(%a, %b : memref<3xf32>, memref<3xf32>) outs(%b : memref<3xf32>)",
        "add",
    )
    + function(
        "(%a: memref<3xf32>, %b: memref<3xf32>, %n: index) -> index",
        """%done = arith.cmpi eq, %n, %c0 : index
          cf.cond_br %done, ^base, ^step
        ^base:
          return %c1 : index
        ^step:
          func.call @add(%a, %b) : (memref<3xf32>, memref<3xf32>) -> ()
          %m = arith.subi %n, %c1 : index
          %r = func.call @repeat(%a, %b, %m) : (memref<3xf32>, memref<3xf32>, index) -> index
          %p = arith.muli %r, %n : index
          return %p : index""",
        "repeat",
    ),
)
def calls(x):
    table = np.array([1, 2, 3], np.float32)
    x[:] = 2 * (x + table) + 4 * table
    return 24, table


@case(
    "(%x: tensor<?xf32>) -> (tensor<?xf32>, tensor<?xf32>)",
    """%given = bufferization.to_buffer %x read_only : tensor<?xf32> to memref<?xf32>
    %n = memref.dim %given, %c0 : memref<?xf32>
    %m = memref.alloc(%n) : memref<?xf32>
    bufferization.materialize_in_destination %x in writable %m
      : (tensor<?xf32>, memref<?xf32>) -> ()
    %old = bufferization.to_tensor %m : memref<?xf32> to tensor<?xf32>
    linalg.mul ins(%m, %given : memref<?xf32>, memref<?xf32>) outs(%m : memref<?xf32>)
    %new = bufferization.to_tensor %m : memref<?xf32> to tensor<?xf32>
    return %old, %new : tensor<?xf32>, tensor<?xf32>""",
    (floats(5),),
)
def tensors_at_the_boundary(x):
    return x, x * x


@case(
    "(%x: memref<?x?xf32>, %w: memref<?x?xf32>, %y: memref<?x?xf32>)",
    "linalg.conv_2d ins(%x, %w : memref<?x?xf32>, memref<?x?xf32>) outs(%y : memref<?x?xf32>)",
    (floats(9, 20), floats(3, 2), floats(7, 18)),
    (floats(1, 1), floats(3, 2), floats(0, 5)),
)
def convolution(x, w, y):
    for i, j in np.ndindex(y.shape):
        y[i, j] += (x[i : i + 3, j : j + 2] * w).sum()


@case(
    "(%a: memref<?x?xf32>, %b: memref<?x?xf32>, %c: memref<?x?xf32>)",
    """%m = memref.dim %a, %c0 : memref<?x?xf32>
    %k = memref.dim %a, %c1 : memref<?x?xf32>
    %n = memref.dim %c, %c1 : memref<?x?xf32>
    scf.parallel (%i) = (%c0) to (%m) step (%c4) {
      %h = affine.min affine_map<(d0)[s0] -> (4, s0 - d0)>(%i)[%m]
      %rows = memref.subview %a[%i, 0] [%h, %k] [1, 1]
        : memref<?x?xf32> to memref<?x?xf32, strided<[?, 1], offset: ?>>
      %tile = memref.subview %c[%i, 0] [%h, %n] [1, 1]
        : memref<?x?xf32> to memref<?x?xf32, strided<[?, 1], offset: ?>>
      linalg.matmul ins(%rows, %b : memref<?x?xf32, strided<[?, 1], offset: ?>>, memref<?x?xf32>)
        outs(%tile : memref<?x?xf32, strided<[?, 1], offset: ?>>)
    }""",
    (floats(103, 50), floats(50, 70), floats(103, 70)),
)
def tiled_matmul(a, b, c):
    c += a @ b
