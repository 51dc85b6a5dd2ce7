"""Random ONNX graphs that know their NumPy results at two sets of sizes, and how to shrink one."""

import math
import random
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from onnx_models import Net, element_type

FLOATS = [np.dtype(x) for x in ("f4", "f4", "f4", "f8", "f2", ml_dtypes.bfloat16)]
INTEGERS = [np.dtype(x) for x in ("i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8")]
BROADCASTING = "Add Sub Mul Div Mod Min Max Less Equal Where".split()
SIZES = (1, 1, 2, 3, 4, 7, 16, 17, 33, 70)


@dataclass(frozen=True, eq=False)
class Value:
    arrays: tuple
    """One for each set of sizes."""
    exact: bool = True
    """Whether no rounding can differ, so that it may be compared, floored or sorted."""
    kind: str = "input"
    operands: tuple = ()
    attributes: tuple = ()
    unrounded: tuple = ()
    """For 16-bit floats: what later nodes get. Only a Cast and the model's results round."""

    @property
    def dtype(self):
        return self.arrays[0].dtype

    @property
    def rank(self):
        return self.arrays[0].ndim

    def ancestors(self):
        """Each once, after its operands."""
        found = {}

        def visit(value):
            if isinstance(value, Value) and value not in found:
                for operand in value.operands:
                    visit(operand)
                found[value] = None

        visit(self)
        return list(found)


def is_float(dtype):
    return dtype in FLOATS


def wide(x):
    return x.astype(np.float64) if is_float(x.dtype) else x


def softmax(x, axis):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def windows(x, taps, stride, pad, fill):
    padded = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)], constant_values=fill)
    return sliding_window_view(padded, (taps, taps), (2, 3))[:, :, ::stride, ::stride]


class Generator:
    """Each `_rule` gives a node's kind, operands, attributes and NumPy function, or raises."""

    NODES, MAX_ELEMENTS = (4, 40), 60_000
    RECENT = (3, 0.8)
    """A node's source is one of so many of the last values, with this probability."""

    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.has_specials = self.random.random() < 0.4
        choices = (*SIZES, 0) if self.has_specials else SIZES
        self.extents = [tuple(self.random.choices(choices, k=2)) for _ in range(3)]
        self.extents += [(size, size) for size in self.random.sample(SIZES, 3)]
        self.values = [self.first()]
        rules, (recent, often) = self.rules(), self.RECENT
        for _ in range(self.random.randint(*self.NODES)):
            source = self.random.choice(
                self.values[-recent:] if self.random.random() < often else self.values
            )
            try:
                with np.errstate(all="ignore"):
                    self.values.append(self.node(*self.random.choice(rules)(source)))
            except (ValueError, IndexError, ZeroDivisionError):
                continue
        self.outputs = list(
            dict.fromkeys([self.values[-1], *self.random.choices(self.values, k=2)])
        )

    def first(self):
        return self.fresh(self.some_extents(), self.random.choice([*FLOATS, *FLOATS, *INTEGERS]))

    def some_extents(self):
        return self.random.choices(self.extents, k=self.random.randint(1, 4))

    def rules(self):
        return [getattr(self, name) for name in dir(self) if name.startswith("_rule_")]

    def has_peer(self):
        """ONNX Runtime has its own ways with NaN, empty tensors and 16-bit floats."""
        return not self.has_specials and all(
            x.arrays[0].size and x.arrays[1].size and x.dtype.itemsize != 2 for x in self.values
        )

    def array(self, shape, dtype):
        if math.prod(shape) > self.MAX_ELEMENTS:
            shape = [min(size, 7) for size in shape]
        numbers = self.numbers.integers(-8 * (dtype.kind != "u"), 9, shape)
        array = np.asarray(numbers / 4 if is_float(dtype) else numbers).astype(dtype)
        if self.has_specials and array.size and dtype.kind != "b":
            odd = (
                [np.nan, np.inf, -np.inf, -0.0]
                if is_float(dtype)
                else [np.iinfo(dtype).min, np.iinfo(dtype).max]
            )
            array.flat[self.random.randrange(array.size)] = self.random.choice(odd)
        return array

    def fresh(self, extents, dtype):
        shapes = [[pair[n] for pair in extents] for n in (0, 1)]
        if shapes[0] == shapes[1] and hasattr(self, "values") and self.random.random() < 0.6:
            return Value((self.array(shapes[0], dtype),) * 2, kind="weight")
        return Value(tuple(self.array(shape, dtype) for shape in shapes))

    def partner(self, x):
        """Of the same dtype, and likely to broadcast."""
        if self.random.random() < 0.5:
            return self.random.choice([each for each in self.values if each.dtype == x.dtype])
        extents = [(1, 1) if self.random.random() < 0.3 else pair for pair in self.shape(x)]
        return self.fresh(extents[self.random.randint(0, x.rank) :], x.dtype)

    @staticmethod
    def shape(x):
        return list(zip(*(array.shape for array in x.arrays), strict=True))

    def axis(self, x):
        return self.random.randrange(-x.rank, x.rank)

    def node(self, kind, operands, attributes, function, dtype=None, exact=True):
        tensors = [each for each in operands if isinstance(each, Value)]
        if kind in BROADCASTING:  # before NumPy would allocate it
            shapes = (np.broadcast_shapes(*(x.arrays[n].shape for x in tensors)) for n in (0, 1))
            self.need(*(math.prod(shape) <= self.MAX_ELEMENTS for shape in shapes))
        given = [x.unrounded or x.arrays for x in tensors]
        found = [np.asarray(function(*(wide(x[n]) for x in given))) for n in (0, 1)]
        dtype = np.dtype(dtype or tensors[-1].dtype)
        if max(x.size for x in found) > self.MAX_ELEMENTS or found[0].ndim != found[1].ndim:
            raise ValueError
        arrays = tuple(x.astype(dtype) for x in found)
        exact = exact and all(x.exact for x in tensors)
        exact = self.rounded(found, dtype, exact) if is_float(dtype) else exact
        is_half = is_float(dtype) and dtype.itemsize == 2 and kind != "Cast"
        unrounded = tuple(x.astype(np.float32) for x in found) if is_half else ()
        return Value(arrays, exact, kind, tuple(operands), tuple(attributes.items()), unrounded)

    def rounded(self, results, dtype, exact):
        """Whether floats are still exact. It raises if they could not be compared at all."""
        finite = np.concatenate([x[np.isfinite(x)].astype(float) for x in results])
        self.need(np.abs(finite).max(initial=0) <= 500, dtype.itemsize != 2 or exact)
        return exact and bool((finite * 64 % 1 == 0).all())

    @staticmethod
    def need(*conditions):
        if not all(conditions):
            raise ValueError

    def is_safe(self, *values):
        """An infinity times a rounded zero may be a NaN or not."""
        return not self.has_specials or all(each.exact for each in values)

    def _rule_arithmetic(self, x):
        kinds = {
            "Add": np.add,
            "Sub": np.subtract,
            "Mul": np.multiply,
            "Min": np.minimum,
            "Max": np.maximum,
        }
        kind, y = self.random.choice(list(kinds)), self.partner(x)
        self.need(x.dtype.kind != "b", self.is_safe(x, y))
        return kind, self.random.sample([x, y], 2), {}, kinds[kind]

    _rule_more_arithmetic = _rule_yet_more = _rule_arithmetic

    def _rule_division(self, x):
        y, fmod = self.partner(x), self.random.randint(0, 1)
        self.need(x.dtype in INTEGERS, self.has_specials or all(each.all() for each in y.arrays))
        if self.random.random() < 0.5:
            return "Div", [x, y], {}, lambda a, b: (a - np.fmod(a, b)) // b
        return "Mod", [x, y], {"fmod": fmod}, np.fmod if fmod else np.remainder

    def _rule_exact_function(self, x):
        kinds = {
            "Abs": np.abs,
            "Neg": np.negative,
            "Relu": lambda x: np.maximum(x, 0),
            "Floor": np.floor,
        }
        kind = self.random.choice(list(kinds))
        self.need(x.dtype.kind not in "bu", kind != "Floor" or (x.exact and is_float(x.dtype)))
        return kind, [x], {}, kinds[kind]

    def _rule_smooth_function(self, x):
        axis = self.axis(x)
        kind, attributes, function = self.random.choice([
            ("Tanh", {}, np.tanh),
            ("Sigmoid", {}, lambda x: 1 / (1 + np.exp(-x))),
            ("Erf", {}, np.vectorize(math.erf, otypes=[float])),
            ("Softmax", {"axis": axis}, lambda x: softmax(x, axis)),
        ])  # fmt: skip
        self.need(is_float(x.dtype))
        return kind, [x], attributes, function, None, False

    @staticmethod
    def softmax(x, axis):
        return "Softmax", [x], {"axis": axis}, lambda x: softmax(x, axis), None, False

    def _rule_compare(self, x):
        y = self.partner(x)
        (kind, function) = self.random.choice([("Less", np.less), ("Equal", np.equal)])
        self.need(x.exact, y.exact, x.dtype.kind != "b")
        return kind, [x, y], {}, function, bool

    def _rule_where(self, x):
        tests = [each for each in self.values if each.dtype.kind == "b"]
        return "Where", [self.random.choice(tests), x, self.partner(x)], {}, np.where

    def _rule_cast(self, x):
        dtype = self.random.choice([*FLOATS, *INTEGERS, np.dtype(bool)])
        self.need(x.exact)
        if is_float(x.dtype) and dtype in INTEGERS:  # elsewhere, NumPy leaves it undefined
            self.need(*(((wide(each) >= 0) & (wide(each) < 128)).all() for each in x.arrays))
        return self.cast(x, dtype)

    @staticmethod
    def cast(x, dtype):
        return "Cast", [x], {"to": element_type(dtype)}, lambda x: x, dtype

    def _rule_transpose(self, x):
        order = self.random.sample(range(x.rank), x.rank)
        self.need(order)
        return "Transpose", [x], {"perm": order}, lambda x: x.transpose(order)

    def _rule_reshape(self, x):
        kept, tail = self.random.randint(0, x.rank), self.random.choice([[], [1], [2], [4]])
        self.need(x.rank < 5, *(each.size for each in x.arrays))
        return (
            "Reshape",
            [x, [0] * kept + [-1, *tail]],
            {},
            lambda x: x.reshape(*x.shape[:kept], -1, *tail),
        )

    def _rule_slice(self, x):
        axis, step = self.axis(x), self.random.choice([1, 1, 2, 3, -1, -2])
        start, end = self.random.choice(
            [(0, 99), (1, 99), (0, -1), (2, 9), (-3, 99)] if step > 0 else [(99, -99), (-1, 0)]
        )
        key = (*[slice(None)] * (axis % x.rank), slice(start, end, step))
        return "Slice", [x, [start], [end], [axis], [step]], {}, lambda x: x[key]

    def _rule_concat(self, x):
        axis, y = self.axis(x), self.random.choice([x, self.partner(x)])
        return "Concat", [x, y], {"axis": axis}, lambda *parts: np.concatenate(parts, axis)

    def _rule_pad(self, x):
        mode, axis = self.random.choice(["constant", "constant", "edge", "wrap"]), self.axis(x)
        widths = [(0, 0)] * x.rank
        widths[axis] = pair = self.random.randint(0, 1), self.random.randint(0, 1)
        return (
            "Pad",
            [x, list(pair), None, [axis]],
            {"mode": mode},
            lambda x: np.pad(x, widths, mode),
        )

    def _rule_gather(self, x):
        axis = self.axis(x)
        indices = [self.random.randint(-2, 1) for _ in range(self.random.choice([1, 5, 20]))]
        self.need(*(each.shape[axis] > 1 for each in x.arrays))
        return "Gather", [x, indices], {"axis": axis}, lambda x: np.take(x, indices, axis)

    def _rule_reduce(self, x):
        axes = self.random.sample(range(x.rank), self.random.randint(1, x.rank))
        keeps = self.random.randint(0, 1)
        kind, function = self.random.choice(
            [("ReduceSum", np.sum), ("ReduceMax", np.max), ("ReduceMin", np.min)]
        )
        self.need(x.dtype.kind != "b")
        return (
            kind,
            [x, axes],
            {"keepdims": keeps},
            lambda x: function(x, tuple(axes), keepdims=bool(keeps)),
        )

    def _rule_running(self, x):
        axis = self.axis(x)
        self.need(x.dtype.kind != "b", x.exact)
        if self.random.random() < 0.5:
            return "ArgMax", [x], {"axis": axis}, lambda x: x.argmax(axis, keepdims=True), np.int64
        return "CumSum", [x, np.int64(axis)], {}, lambda x: x.cumsum(axis)

    def _rule_compress(self, x):
        axis = self.axis(x)
        mask = self.fresh([self.shape(x)[axis]], np.dtype(bool))
        return (
            "Compress",
            [x, mask],
            {"axis": axis},
            lambda x, mask: np.compress(mask, x, axis),
            x.dtype,
        )

    def _rule_matmul(self, x):
        y = self.random.choice(
            [
                self.partner(x),
                self.fresh([self.shape(x)[-1], self.random.choice(self.extents)], x.dtype),
            ]
        )
        return self.product(x, y)

    def product(self, x, y):
        self.need(x.dtype.kind != "b", self.is_safe(x, y), y.rank)
        self.need(self.shape(x)[-1] == self.shape(y)[-min(y.rank, 2)])
        self.need(*(a.size * b.shape[-1] < 1e8 for a, b in zip(x.arrays, y.arrays, strict=True)))
        # Not `@`, which may skip a zero that meets an infinity.
        return (
            "MatMul",
            [x, y],
            {},
            lambda a, b: a @ b if 1 in (a.ndim, b.ndim) else np.einsum("...ik,...kj", a, b),
        )

    def _rule_window(self, x):
        self.need(
            x.rank == 4, is_float(x.dtype), self.is_safe(x), *(each.size for each in x.arrays)
        )
        taps, stride = self.random.choice([1, 3, 3]), self.random.choice([1, 1, 2])
        pad = self.random.randint(0, taps // 2)
        options = {"kernel_shape": [taps] * 2, "strides": [stride] * 2, "pads": [pad] * 4}
        if self.random.random() < 0.3:
            return (
                "MaxPool",
                [x],
                options,
                lambda x: windows(x, taps, stride, pad, -np.inf).max((4, 5)),
            )
        weight = self.fresh(
            [self.random.choice(self.extents[3:]), self.shape(x)[1], *[(taps, taps)] * 2], x.dtype
        )
        self.need(
            weight.arrays[0].shape[2:] == (taps, taps),
            *(a.shape[1] == b.shape[1] for a, b in zip(x.arrays, weight.arrays, strict=True)),
        )

        def conv(x, weight):
            return np.einsum("nchwij,fcij->nfhw", windows(x, taps, stride, pad, 0), weight)

        return "Conv", [x, weight], options, conv, None, x.dtype.itemsize == 2

    _rule_another_window = _rule_window


def as_net(outputs):
    """The model, and its inputs at each set of sizes."""
    net, names, feeds = Net(21), {}, [{}, {}]
    for value in dict.fromkeys(x for output in outputs for x in output.ancestors()):
        if value.kind == "weight":
            names[value] = net.weight(value.arrays[0])
        elif value.kind == "input":
            shape = [a if a == b else f"n{a}_{b}" for a, b in Generator.shape(value)]
            names[value] = name = net.input(f"x{len(net.inputs)}", shape, value.dtype)
            feeds[0][name], feeds[1][name] = value.arrays
        else:
            operands = (names[x] if isinstance(x, Value) else x for x in value.operands)
            names[value] = net.node(value.kind, *operands, **dict(value.attributes))
    for output in outputs:
        net.output("Identity", names[output])
    return net, feeds


def _cut(outputs, cut):
    """With one value made an input."""
    images = {}
    for value in dict.fromkeys(x for output in outputs for x in output.ancestors()):
        operands = tuple(images[x] if isinstance(x, Value) else x for x in value.operands)
        images[value] = (
            Value(value.arrays, value.exact) if value is cut else replace(value, operands=operands)
        )
    return [images[output] for output in outputs]


def shrink(outputs, fails):
    """Drops results, and cuts off nodes at either end, for as long as it still `fails`."""
    while True:
        nodes = dict.fromkeys(x for output in outputs for x in output.ancestors() if x.operands)
        fewer = [
            [x for x in outputs if x is not dropped] for dropped in outputs if len(outputs) > 1
        ]
        earlier = [[x] for x in nodes if x not in outputs]
        later = [_cut(outputs, x) for x in reversed(nodes) if x not in outputs]
        if (smaller := next(filter(fails, (*fewer, *earlier, *later)), None)) is None:
            return outputs
        outputs = smaller
