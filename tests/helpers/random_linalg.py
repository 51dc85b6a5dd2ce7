"""Seeded random programs in upstream's `linalg`, `tensor` and `scf`, with inputs for them.

Their floats are small whole numbers, so that every order of a sum gives the same bits. No op is
used where upstream leaves its result undefined.
"""

import itertools
import math
import random
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
from mlir_runner import DTYPES

_LIMIT = 20
"""No float that one step passes to the next is larger."""
_FLOAT_OPS = "addf subf mulf maximumf minimumf maxnumf minnumf".split()
_INTEGER_OPS = "addi subi muli maxsi minsi maxui minui andi ori xori".split()
_DIVISIONS = "divsi divui remsi remui floordivsi ceildivsi ceildivui shli shrsi shrui".split()


@dataclass(frozen=True)
class Value:
    name: str
    element: str
    shape: tuple | None = None
    """Its sizes for the program's inputs. None for a scalar."""
    dynamic: tuple = ()
    """For each axis, whether its type has a `?`."""

    @property
    def type(self):
        if self.shape is None:
            return self.element
        sizes = ("?" if x else size for size, x in zip(self.shape, self.dynamic, strict=True))
        return f"tensor<{''.join(f'{size}x' for size in sizes)}{self.element}>"

    @property
    def is_float(self):
        return self.element[0] == "f"

    def __str__(self):
        return self.name


def _join(items):
    return ", ".join(map(str, items))


def _types(values):
    return _join(x.type for x in values)


def _typed(values):
    return f"{_join(values)} : {_types(values)}"


class Program:
    """`text` has a function @main, and `inputs` are its arguments."""

    def __init__(self, seed):
        self._random, self._numbers = random.Random(seed), itertools.count()
        self._data = np.random.default_rng(seed)
        self._lines, self._arguments, self._tensors, self._depth = [], [], [], 0
        self.inputs = []
        self._sizes = [self._pick(1, 2, 3, 4, 5, 7, 9, 17) for _ in range(3)]
        self._elements = [self._pick("f32", "f32", "f64", "i32", "i64", "i8", "i16") for _ in "ab"]
        made = [self._step() for _ in range(self._random.randint(2, 5))]
        results = [made[-1], *(x for x in made[:-1] if self._chance(0.6))]
        self.text = "\n".join(
            [
                f"func.func @main({_join(f'{x}: {x.type}' for x in self._arguments)})"
                f" -> ({_types(results)}) {{",
                *self._lines,
                f"return {_typed(results)}\n}}\n",
            ]
        )

    def _pick(self, *options):
        return self._random.choice(options)

    def _chance(self, probability=0.5):
        return self._random.random() < probability

    def _like(self, value):
        return replace(value, name=f"%v{next(self._numbers)}")

    def _new(self, element, shape=None, dynamic=None):
        if shape is not None and dynamic is None:
            dynamic = [self._chance() for _ in shape]
        return self._like(Value("", element, shape and tuple(shape), tuple(dynamic or ())))

    def _emit(self, like, text):
        value = self._like(like if isinstance(like, Value) else Value("", like))
        self._lines.append(f"{value} = {text}")
        return value

    @contextmanager
    def _region(self, opening, closing="}"):
        self._lines.append(opening)
        tensors, self._depth = list(self._tensors), self._depth + 1
        yield
        self._tensors, self._depth = tensors, self._depth - 1
        self._lines.append(closing)

    # Scalars

    def _constant(self, number, element="index"):
        literal = float(number) if element[0] == "f" else number
        return self._emit(element, f"arith.constant {literal} : {element}")

    def _argument(self, value, array):
        self._arguments.append(value)
        self.inputs.append(np.asarray(array).astype(DTYPES[value.element]))
        return value

    def _index(self, number):
        """A constant, the size of some tensor, or an argument."""
        axes = [(x, n) for x in self._tensors for n, size in enumerate(x.shape) if size == number]
        if axes and self._chance(0.7):
            x, axis = self._pick(*axes)
            return self._emit("index", f"tensor.dim {x}, {self._constant(axis)} : {x.type}")
        if self._chance(0.3):
            return self._argument(self._new("index"), number)
        return self._constant(number)

    def _binary(self, name, a, b):
        return self._emit(a, f"arith.{name} {a}, {b} : {a.type}")

    def _bounded(self, x):
        return self._binary("remf", x, self._constant(_LIMIT - 1, x.element)) if x.is_float else x

    def _cast(self, x, element):
        if x.element == element:
            return x
        if x.element == "index" and element != "i32":
            return self._cast(self._cast(x, "i32"), element)
        if x.element == "index":
            name = "index_cast"
        elif x.is_float != (element[0] == "f"):
            name = "fptosi" if x.is_float else "sitofp"
            if not x.is_float:
                x = self._binary("remsi", x, self._constant(_LIMIT, x.element))
        elif int(element[1:]) > int(x.element[1:]):
            name = "extf" if x.is_float else self._pick("extsi", "extui")
        else:
            name = "truncf" if x.is_float else "trunci"
        return self._emit(element, f"arith.{name} {x} : {x.type} to {element}")

    def _test(self, a, b):
        if a.is_float:
            predicate = f"cmpf {self._pick('olt', 'oge', 'une', 'ugt', 'oeq')}"
        else:
            predicate = f"cmpi {self._pick('slt', 'sge', 'ne', 'ult', 'ugt', 'eq')}"
        return self._emit("i1", f"arith.{predicate}, {a}, {b} : {a.type}")

    def _expression(self, leaves, element):
        """It uses each of the leaves."""
        left, *others = (self._cast(x, element) for x in leaves)
        for right in others or [self._constant(self._random.randint(-3, 3), element)]:
            kind = self._random.random()
            if kind < 0.15:
                test = self._test(left, right)
                left = self._emit(left, f"arith.select {test}, {right}, {left} : {element}")
            elif kind < 0.25:
                test, result = self._test(left, right), self._like(left)
                with self._region(f"{result} = scf.if {test} -> ({element}) {{", "} else {"):
                    self._lines.append(f"scf.yield {_typed([self._expression([left], element)])}")
                self._lines.append(f"scf.yield {_typed([right])}\n}}")
                left = result
            elif kind < 0.45 and not left.is_float:
                small = self._binary("andi", right, self._constant(7, element))
                divisor = self._binary("maxsi", small, self._constant(2, element))
                left = self._binary(self._pick(*_DIVISIONS), left, divisor)
            else:
                names = _FLOAT_OPS if left.is_float else _INTEGER_OPS
                left = self._bounded(self._binary(self._pick(*names), left, right))
        return left

    def _scalar(self, element):
        if self._tensors and self._chance(0.3):
            x = self._pick(*self._tensors)
            position = [self._index(self._random.randrange(size)) for size in x.shape]
            read = self._emit(x.element, f"tensor.extract {x}[{_join(position)}] : {x.type}")
            return self._cast(read, element)
        number = self._random.randint(-3, 3)
        if self._chance(0.3):
            return self._argument(self._new(element), number)
        return self._constant(number, element)

    # Operands

    def _shape(self, least=0, most=3):
        return tuple(self._pick(*self._sizes) for _ in range(self._random.randint(least, most)))

    def _tensor(self, shape, element=None):
        """An earlier value if one fits, and otherwise an argument, a constant or a fill."""
        fitting = [
            x for x in self._tensors if x.shape == tuple(shape) and element in (None, x.element)
        ]
        if fitting and self._chance(0.8):
            return self._pick(*fitting[-2:])
        value = self._new(element or self._pick(*self._elements), tuple(shape))
        array = self._data.integers(-4, 5, shape).astype(DTYPES[value.element])
        if self._chance(0.15):
            return self._filled(shape, value.element)
        if self._chance(0.2) and array.size < 200:
            value = replace(value, dynamic=(False,) * len(shape))
            return self._emit(value, f"arith.constant dense<{array.tolist()}> : {value.type}")
        self._tensors.append(value)
        return self._argument(value, array)

    def _any(self, least=0):
        fitting = [x for x in self._tensors if len(x.shape) >= least and math.prod(x.shape) < 600]
        return self._pick(*fitting[-2:]) if fitting else self._tensor(self._shape(least))

    def _empty(self, shape, element, sizes_as_arguments=False):
        x = self._new(element, tuple(shape))
        sizes = [
            self._argument(self._new("index"), size) if sizes_as_arguments else self._index(size)
            for size in itertools.compress(x.shape, x.dynamic)
        ]
        return self._emit(x, f"tensor.empty({_join(sizes)}) : {x.type}")

    def _named(self, name, inputs, output, rest=None):
        rest = f"-> {output.type}" if rest is None else rest
        return self._emit(
            output, f"linalg.{name} ins({_typed(inputs)}) outs({_typed([output])}) {rest}"
        )

    def _filled(self, shape, element):
        return self._named("fill", [self._scalar(element)], self._empty(shape, element))

    def _start(self, shape, element):
        return (self._filled if self._chance() else self._tensor)(shape, element)

    def _retyped(self, x, dynamic):
        new = replace(x, dynamic=tuple(dynamic))
        return x if new == x else self._emit(new, f"tensor.cast {x} : {x.type} to {new.type}")

    # Structured ops

    def _generic(self, loops, inputs, outputs, body):
        """Each operand comes with its indices. `body` takes their elements, and gives the new."""
        names = [f"d{n}" for n in range(loops)]
        maps = (f"affine_map<({_join(names)}) -> ({_join(x)})>" for _, x in (*inputs, *outputs))
        kinds = ['"parallel"' if x in outputs[0][1] else '"reduction"' for x in names]
        inputs, outputs = ([x for x, _ in each] for each in (inputs, outputs))
        results, elements = (
            [*map(self._like, outputs)],
            [self._new(x.element) for x in (*inputs, *outputs)],
        )
        with self._region(
            f"{_join(results)} = linalg.generic {{indexing_maps = [{_join(maps)}], "
            f"iterator_types = [{_join(kinds)}]}} "
            f"ins({_typed(inputs)}) outs({_typed(outputs)}) {{\n"
            f"^bb0({_join(f'{x}: {x.type}' for x in elements)}):",
            f"}} -> ({_types(results)})",
        ):
            self._lines.append(f"linalg.yield {_typed(body(*elements))}")
        return results

    def _map(self, x, body, element=None, **options):
        axes = [f"d{n}" for n in range(len(x.shape))]
        output = self._empty(x.shape, element or x.element, **options)
        return self._generic(len(axes), [(x, axes)], [(output, axes)], lambda a, _: [body(a)])[0]

    def _small(self, x):
        return self._map(x, self._bounded) if x.is_float else x

    def _loop_index(self, loop):
        return self._emit("index", f"linalg.index {loop} : index")

    def _nest(self):
        """Any maps, with an elementwise body, a reduction, or a recurrence."""
        x = self._any()
        extents = [*x.shape, *self._shape(0, 1)]
        names = [f"d{n}" for n in range(len(extents))]

        def some():
            return self._random.sample(range(len(extents)), self._random.randint(0, len(extents)))

        inputs = [(x, names[: len(x.shape)])]
        for loops in (
            list(range(len(x.shape), len(extents))),
            *(some() for _ in range(self._pick(0, 1))),
        ):
            inputs.append((self._tensor([extents[n] for n in loops]), [names[n] for n in loops]))
        if len(extents) > 1 and self._chance(0.3):
            (a, b), scale = self._random.sample(range(len(extents)), 2), self._pick(1, 2)
            size = (extents[a] - 1) * scale + extents[b] + self._pick(0, 1)
            inputs.append((self._tensor([size]), [f"d{a} * {scale} + d{b}"]))
        if extents and self._chance(0.2):
            inputs.append((self._tensor([2, (extents[0] + 1) // 2]), ["d0 mod 2", "d0 floordiv 2"]))
        kept = some() if self._chance() else self._random.sample(range(len(extents)), len(extents))
        shape, axes = [extents[n] for n in kept], [names[n] for n in kept]
        if self._chance(0.15):
            shape, axes = [*shape, self._pick(1, 1, 2)], [*axes, "0"]
        element = self._pick(*self._elements)
        output, outer = self._start(shape, element), self._scalar(element)

        def body(*elements):
            *leaves, old = elements
            if extents and self._chance(0.3):
                leaves.append(self._loop_index(self._random.randrange(len(extents))))
            term = self._expression([*leaves, *[outer] * self._chance(0.3)], element)
            if self._chance(0.15):
                return [self._expression([term, old], element)]
            # MLIR's bufferization loses the rest of an output that is partly written and not read.
            is_whole = "0" not in axes or shape[-1] == 1
            if len(kept) == len(extents) and self._chance(0.7) and is_whole:
                return [term]
            names = set(_FLOAT_OPS if old.is_float else _INTEGER_OPS) - {"mulf"}
            name = self._pick(*sorted(names))
            return [self._binary(name, *((old, term) if self._chance(0.7) else (term, old)))]

        return self._small(self._generic(len(extents), inputs, [(output, axes)], body)[0])

    def _argmax(self):
        x = self._any(1)
        axis, names = self._random.randrange(len(x.shape)), [f"d{n}" for n in range(len(x.shape))]
        shape, kept = (each[:axis] + each[axis + 1 :] for each in (x.shape, names))

        def body(value, best, place):
            test, here = self._test(value, best), self._cast(self._loop_index(axis), "i32")
            pairs = (value, best), (here, place)
            return [self._emit(a, f"arith.select {test}, {a}, {b} : {a.type}") for a, b in pairs]

        outputs = [(self._filled(shape, each), kept) for each in (x.element, "i32")]
        return self._pick(*self._generic(len(names), [(x, names)], outputs, body))

    def _product(self):
        name, subscripts = self._pick(
            *[("matmul", "mk,kn,mn")] * 3,
            ("batch_matmul", "bmk,bkn,bmn"),
            ("matvec", "mk,k,m"),
            ("vecmat", "k,kn,n"),
            ("dot", "k,k,"),
        )
        x, operands = self._any(), subscripts.split(",")
        extents = {letter: self._pick(*self._sizes) for letter in "bmnk"}
        extents |= zip(operands[0], x.shape, strict=False)
        a, b, c = ([extents[letter] for letter in each] for each in operands)
        inputs = [self._tensor(a, x.element), self._tensor(b, x.element)]
        wider = {"i8": "i32", "f32": self._pick("f32", "f32", "f64")}.get(x.element, x.element)
        return self._small(self._named(name, inputs, self._start(c, wider)))

    def _window(self):
        element, (n, c, f) = self._pick(*self._elements), (self._pick(1, 2, 3) for _ in range(3))
        counts, taps, strides, dilations = (
            [self._random.randint(1, most) for _ in "hw"] for most in (5, 3, 2, 2)
        )
        image = [
            (count - 1) * stride + (tap - 1) * dilation + 1
            for count, tap, stride, dilation in zip(counts, taps, strides, dilations, strict=True)
        ]
        name, *shapes = self._pick(
            ("conv_2d_nchw_fchw", (n, c, *image), (f, c, *taps), (n, f, *counts)),
            ("conv_2d_nhwc_hwcf", (n, *image, c), (*taps, c, f), (n, *counts, f)),
            ("depthwise_conv_2d_nhwc_hwc", (n, *image, c), (*taps, c), (n, *counts, c)),
            ("pooling_nhwc_max", (n, *image, c), taps, (n, *counts, c)),
            ("pooling_nchw_sum", (n, c, *image), taps, (n, c, *counts)),
        )
        low = [self._pick(0, 1) * (size > 2) for size in shapes[0]]
        x = self._tensor([size - y for size, y in zip(shapes[0], low, strict=True)], element)
        x = self._pad(x, low, [0] * 4)
        steps = _join(
            f"{key} = dense<{value}> : tensor<2xi64>"
            for key, value in (("strides", strides), ("dilations", dilations))
        )
        inputs = [x, self._tensor(shapes[1], element)]
        return self._small(
            self._named(f"{name} {{{steps}}}", inputs, self._start(shapes[2], element))
        )

    def _plain(self):
        x = self._any()
        axes, kind = range(len(x.shape)), self._random.randrange(6)
        if kind == 0 and x.shape:
            order = self._random.sample(axes, len(axes))
            output = self._empty([x.shape[n] for n in order], x.element)
            output = self._retyped(output, [x.dynamic[n] for n in order])
            return self._named("transpose", [x], output, f"permutation = {order}")
        if kind == 1:
            axis = self._random.randint(0, len(axes))
            output = self._empty((*x.shape[:axis], 2, *x.shape[axis:]), x.element)
            output = self._retyped(output, (*x.dynamic[:axis], self._chance(), *x.dynamic[axis:]))
            return self._named("broadcast", [x], output, f"dimensions = [{axis}]")
        add = "addf" if x.is_float else "addi"
        if kind == 2 and x.shape:
            gone = sorted(self._random.sample(axes, self._random.randint(1, len(axes))))
            output = self._start([x.shape[n] for n in axes if n not in gone], x.element)
            output = self._retyped(output, [x.dynamic[n] for n in axes if n not in gone])
            return self._small(
                self._named(f"reduce {{ arith.{add} }}", [x], output, f"dimensions = {gone}")
            )
        y = self._retyped(self._tensor(x.shape, x.element), x.dynamic)
        if kind == 3:
            return self._small(self._binary(add, x, y))
        output = self._retyped(self._empty(x.shape, x.element), x.dynamic)
        if kind == 4:
            return self._small(self._named(f"map {{ arith.{add} }}", [x, y], output, ""))
        return self._small(
            self._named(self._pick("add", "sub", "mul", "max", "min"), [x, y], output)
        )

    # Ops that move elements

    def _mixed(self, numbers, dynamic=None):
        dynamic = dynamic or [self._chance(0.3) for _ in numbers]
        pairs = zip(numbers, dynamic, strict=True)
        return f"[{_join(self._index(number) if x else number for number, x in pairs)}]"

    def _pad(self, x, low=None, high=None):
        low, high = (each or [self._pick(0, 1, 2) for _ in x.shape] for each in (low, high))
        shape = [sum(each) for each in zip(low, x.shape, high, strict=True)]
        result, fill = self._new(x.element, tuple(shape), x.dynamic), self._scalar(x.element)
        varying = [self._chance(0.3) and each for each in x.dynamic]
        with self._region(
            f"{result} = tensor.pad {x} low{self._mixed(low, varying)} high{high} {{\n"
            f"^bb0({_join(f'{self._new(x.element)}: index' for _ in shape)}):",
            f"}} : {x.type} to {result.type}",
        ):
            self._lines.append(f"tensor.yield {_typed([fill])}")
        return result

    def _slice_of(self, x):
        """A part's type, and the text that places it."""
        strides = [self._pick(1, 1, 2, 3) for _ in x.shape]
        offsets = [self._random.randrange(size) for size in x.shape]
        spans = zip(offsets, x.shape, strides, strict=True)
        part = self._new(x.element, tuple(self._random.randint(1, len(range(*y))) for y in spans))
        place = self._mixed(offsets) + self._mixed(part.shape, part.dynamic) + self._mixed(strides)
        if part.shape[0] == 1 and not part.dynamic[0] and self._chance():
            part = replace(part, shape=part.shape[1:], dynamic=part.dynamic[1:])
        return part, place

    def _move(self):
        x, kind = self._any(1), self._random.randrange(8)
        if kind == 0:
            return self._pad(x)
        if kind == 1:
            part, place = self._slice_of(x)
            return self._emit(part, f"tensor.extract_slice {x}{place} : {x.type} to {part.type}")
        if kind == 2:
            part, place = self._slice_of(x)
            y = self._retyped(self._tensor(part.shape, x.element), part.dynamic)
            return self._emit(
                x, f"tensor.insert_slice {y} into {x}{place} : {y.type} into {x.type}"
            )
        if kind == 3:
            y = self._retyped(self._tensor((2, *x.shape[1:]), x.element), x.dynamic)
            result = self._new(x.element, (x.shape[0] + 2, *x.shape[1:]), x.dynamic)
            return self._emit(
                result, f"tensor.concat dim(0) {x}, {y} : ({_types([x, y])}) -> {result.type}"
            )
        if kind == 4:
            position = _join(self._index(self._random.randrange(size)) for size in x.shape)
            return self._emit(
                x, f"tensor.insert {self._scalar(x.element)} into {x}[{position}] : {x.type}"
            )
        if kind == 5:
            table = self._tensor([8])

            def gathered(element):
                place = self._binary("andi", self._cast(element, "i32"), self._constant(7, "i32"))
                place = self._emit("index", f"arith.index_cast {place} : i32 to index")
                return self._emit(table.element, f"tensor.extract {table}[{place}] : {table.type}")

            return self._map(x, gathered, table.element)
        # MLIR's lowering crashes on the collapse of a tensor with a `?` that it can work out,
        # and on the expansion of an axis into two such sizes.
        count, x = (
            math.prod(x.shape),
            self._map(x, lambda element: element, sizes_as_arguments=True),
        )
        flat = self._new(x.element, (count,), [any(x.dynamic)])
        groups = [list(range(len(x.shape)))]
        if len(x.shape) > 1:
            x = self._emit(flat, f"tensor.collapse_shape {x} {groups} : {x.type} into {flat.type}")
        width = self._pick(*(n for n in range(1, count + 1) if count % n == 0))
        new = self._new(x.element, (count // width, width), [x.dynamic[0], False])
        shape = self._mixed(new.shape, new.dynamic)
        return self._emit(
            new, f"tensor.expand_shape {x} [[0, 1]] output_shape {shape} : {x.type} into {new.type}"
        )

    # Control flow

    def _updated(self, x, scalar):
        """A new value of the same type, which depends on the scalar and on some further step."""
        self._tensors.append(x)
        other = self._step()
        position = [self._constant(size - 1) for size in other.shape]
        read = self._emit(
            other.element, f"tensor.extract {other}[{_join(position)}] : {other.type}"
        )
        new = self._map(x, lambda element: self._expression([element, read, scalar], x.element))
        return self._retyped(new, x.dynamic)

    def _for(self):
        x, total = self._any(), self._scalar("i32")
        start, stop, step = map(
            self._index, (self._pick(0, 1), self._pick(0, 3, 4), self._pick(1, 2))
        )
        results, now = ([*map(self._like, (x, total))] for _ in range(2))
        index = self._new("index")
        with self._region(
            f"{_join(results)} = scf.for {index} = {start} to {stop} step {step} "
            f"iter_args({now[0]} = {x}, {now[1]} = {total}) -> ({_types(now)}) {{"
        ):
            new = self._updated(now[0], now[1]), self._expression([now[1], index], "i32")
            self._lines.append(f"scf.yield {_typed(new)}")
        return results[0]

    def _tiles(self):
        """A loop over pieces of the first axis, of which the last may be short."""
        x, width = self._any(1), self._pick(1, 2, 4)
        result, now, index = self._like(x), self._like(x), self._new("index")
        start, stop, step = self._constant(0), self._index(x.shape[0]), self._constant(width)
        rest, zeros, ones = x.shape[1:], [0] * (len(x.shape) - 1), [1] * len(x.shape)
        with self._region(
            f"{result} = scf.for {index} = {start} to {stop} step {step} "
            f"iter_args({now} = {x}) -> ({x.type}) {{"
        ):
            rule = f"affine_map<(i)[n] -> ({width}, n - i)>"
            size = self._emit("index", f"affine.min {rule}({index})[{stop}]")
            sizes = self._mixed(rest, x.dynamic[1:])[1:] if rest else "]"
            place = f"[{_join([index, *zeros])}][{size}{', ' * bool(rest)}{sizes}{ones}"
            part = self._new(x.element, (width, *rest), (True, *x.dynamic[1:]))
            part = self._emit(part, f"tensor.extract_slice {now}{place} : {x.type} to {part.type}")
            axes = [f"d{n}" for n in range(len(x.shape))]
            (new,) = self._generic(
                len(axes),
                [(part, axes)],
                [(part, axes)],
                lambda element, _: [self._expression([element, index], x.element)],
            )
            new = self._emit(
                x, f"tensor.insert_slice {new} into {now}{place} : {new.type} into {x.type}"
            )
            self._lines.append(f"scf.yield {_typed([new])}")
        return result

    def _if(self):
        x, scalar = self._any(), self._scalar("i32")
        test, result = self._test(scalar, self._scalar("i32")), self._like(x)
        for opening, closing in (
            (f"{result} = scf.if {test} -> ({x.type}) {{", ""),
            ("} else {", "}"),
        ):
            with self._region(opening, closing):
                new = self._updated(x, scalar) if self._chance(0.8) else x
                self._lines.append(f"scf.yield {_typed([new])}")
        return result

    def _while(self):
        x, count, limit = self._any(), self._scalar("i32"), self._constant(3, "i32")
        count = self._binary("andi", count, limit)
        results, before, now = ([*map(self._like, (x, count))] for _ in range(3))
        with self._region(
            f"{_join(results)} = scf.while ({before[0]} = {x}, {before[1]} = {count}) : "
            f"({_types(now)}) -> ({_types(now)}) {{",
            "",
        ):
            test = self._emit("i1", f"arith.cmpi slt, {before[1]}, {limit} : i32")
            self._lines.append(f"scf.condition({test}) {_typed(before)}")
        with self._region(f"}} do {{\n^bb0({_join(f'{y}: {y.type}' for y in now)}):"):
            new = self._updated(*now), self._binary("addi", now[1], self._constant(1, "i32"))
            self._lines.append(f"scf.yield {_typed(new)}")
        return results[0]

    def _step(self):
        steps = [self._nest] * 4 + [self._move] * 4 + [self._plain] * 2
        steps += [self._product, self._product, self._window, self._argmax]
        if self._depth < 2:
            steps += [self._for, self._tiles, self._if, self._while]
        self._tensors.append(result := self._pick(*steps)())
        return result
