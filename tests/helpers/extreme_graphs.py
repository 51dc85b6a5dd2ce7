"""Random graphs at the edges: each generator pushes one property far past the ordinary."""

import math

import numpy as np
from random_graphs import INTEGERS, Generator, Value, windows

F32 = np.dtype("f4")
HUGE = [2**n + step for n in (7, 8, 15, 16, 31, 32, 47, 53, 62, 63) for step in (-1, 0, 1)]


class Deep(Generator):
    """One long chain, mostly of views."""

    NODES, RECENT = (60, 160), (1, 1)

    def rules(self):
        views = [self._rule_transpose, self._rule_reshape, self._rule_slice, self._rule_shuffle]
        return [*views * 3, self._rule_pad, self._rule_arithmetic, self._rule_concat]

    def _rule_shuffle(self, x):
        groups, kept = self.random.choice([2, 3, 4, 7]), [0] * (x.rank - 1)
        self.need(0 < x.rank < 5, *(each.size for each in x.arrays))
        order = [*range(len(kept)), x.rank, x.rank - 1]
        x = self.node(
            "Reshape", [x, [*kept, groups, -1]], {}, lambda x: x.reshape(*x.shape[:-1], groups, -1)
        )
        x = self.node("Transpose", [x], {"perm": order}, lambda x: x.transpose(order))
        return "Reshape", [x, [*kept, -1]], {}, lambda x: x.reshape(*x.shape[:-2], -1)


class Huge(Generator):
    """Integers near every power of two that matters, in tensors and in a slice's bounds."""

    def first(self):
        return self.fresh(self.some_extents(), self.random.choice(INTEGERS))

    def has_peer(self):
        """ONNX Runtime sums and compares some integers as floats."""
        return False

    def array(self, shape, dtype):
        array = super().array(shape, dtype)
        if dtype in INTEGERS:
            huge = self.numbers.choice(np.array(HUGE, np.uint64), array.shape).astype(dtype)
            array = np.where(self.numbers.random(array.shape) < 0.3, huge * np.sign(array), array)
        return array

    def _rule_cast(self, x):
        self.need(x.dtype in INTEGERS)
        return self.cast(x, self.random.choice(INTEGERS))

    def _rule_huge_slice(self, x):
        start, end, step = (
            min(self.random.choice([1, *HUGE]), 2**63 - 1) * self.random.choice([1, -1])
            for _ in range(3)
        )
        axis, step = self.axis(x), self.random.choice([step, 1, -1])
        start, end = sorted((start, end), reverse=step < 0)
        self.need(step > 0 or start > 0)  # where Python starts before the array, ONNX clamps to it
        key = (*[slice(None)] * (axis % x.rank), slice(start, end, step))
        return "Slice", [x, [start], [end], [axis], [step]], {}, lambda x: x[key]


class Reused(Generator):
    """One tensor in several roles of a node, or of an attention."""

    NODES = (3, 12)

    def first(self):
        return self.fresh(self.random.choices(self.extents, k=self.random.randint(2, 3)), F32)

    def rules(self):
        return [*super().rules(), *[self._rule_attention, self._rule_gram] * 8]

    def partner(self, x):
        return self.random.choice([x, x, super().partner(x)])

    def _flipped(self, x):
        self.need(x.rank > 1, x.dtype == F32, self.is_safe(x))
        order = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
        return self.node("Transpose", [x], {"perm": order}, lambda x: x.transpose(order))

    def _rule_gram(self, x):
        return self.product(*self.random.sample([x, self._flipped(x)], 2))

    def _rule_attention(self, x):
        self.need(not self.has_specials)
        query, key = self.random.sample([x, self.partner(x)], 2)
        scores = self.node(*self.product(query, self._flipped(key)))
        weights = self.node(*self.softmax(scores, -1))
        return self.product(weights, self.random.choice([key, key, query, self._flipped(x)]))


class Positive(Generator):
    """No value is negative and nothing cancels, so each element must be right at its own scale."""

    NODES, MAX_ELEMENTS = (2, 8), 1_500_000

    def has_peer(self):
        return False

    def rules(self):
        views = [self._rule_transpose, self._rule_reshape, self._rule_slice, self._rule_pad]
        return [*views, *[self._rule_total, self._rule_matmul, self._rule_monotone] * 2]

    def is_safe(self, *values):
        return True

    def rounded(self, results, dtype, exact):
        self.need(*(((x == 0) | ((x > 1e-12) & (x < 1e24))).all() for x in results))
        return False

    def _rule_monotone(self, x):
        kind, function = self.random.choice([("Add", np.add), ("Max", np.maximum)])
        y = self.partner(x)
        return self.random.choice([(kind, [x, y], {}, function), ("Sqrt", [x], {}, np.sqrt)])

    def _rule_total(self, x):
        axes = self.random.sample(range(x.rank), self.random.randint(1, x.rank))
        self.need(*(each.size for each in x.arrays))
        return self.random.choice([
            ("ReduceSum", [x, axes], {}, lambda x: x.sum(tuple(axes), keepdims=True)),
            ("ReduceMean", [x, axes], {}, lambda x: x.mean(tuple(axes), keepdims=True)),
            ("CumSum", [x, np.int64(axes[0])], {}, lambda x: x.cumsum(axes[0])),
        ])  # fmt: skip


class Thin(Positive):
    """One very long axis, and terms that are all alike, whose rounding errors add up."""

    def first(self):
        short = [self.random.choices([1, 2, 3, 5], k=2) for _ in range(2)]
        lengths = self.random.choice([(257, 60_001), (50_000, 1537), (40_000, 40_000)])
        self.extents = [*map(tuple, short), (1, 1), (3, 3), (9, 9)]
        shape = [lengths, *self.random.sample(self.extents[:4], self.random.randint(0, 2))]
        return self.fresh(self.random.sample(shape, len(shape)), F32)

    def array(self, shape, dtype):
        self.need(math.prod(shape) <= self.MAX_ELEMENTS)
        return np.full(shape, self.random.choice([0.1, 0.7, 1.3]), dtype)


class Wide(Positive):
    """Images with outliers, faint parts and empty parts, under wide convolutions."""

    NODES, MAX_ELEMENTS = (1, 4), 60_000

    def first(self):
        sides = [self.random.choice([(14, 14), (16, 16), (5, 17)]) for _ in range(2)]
        return self.fresh([(1, self.random.randint(1, 2)), *sides, (32, 32)], F32)

    def rules(self):
        return [*super().rules(), *[self._rule_convolution] * 10]

    def array(self, shape, dtype):
        self.need(math.prod(shape) <= self.MAX_ELEMENTS)
        array = np.asarray(self.numbers.random(shape) + 0.01)
        for _ in range(self.random.choice([0, 1, 2])):
            starts = (self.random.randrange(size or 1) for size in shape)
            part = (
                self.random.choice([slice(None), slice(n, None), slice(n, n + 1)]) for n in starts
            )
            array[tuple(part)] *= self.random.choice([0, 1e-5, 0.02, 0.2, 5, 50, 1e3, 1e9])
        return array.astype(dtype)

    def _rule_convolution(self, x):
        self.need(x.rank == 4, self.shape(x)[3] == (32, 32), *(each.size for each in x.arrays))
        weight, pad = self.array([32, 32, 3, 3], F32), self.random.randint(0, 2)
        x = self.node("Transpose", [x], {"perm": [0, 3, 1, 2]}, lambda x: x.transpose(0, 3, 1, 2))
        y = self.node(
            "Conv",
            [x, Value((weight, weight), kind="weight")],
            {"pads": [pad] * 4},
            lambda x, w: np.einsum("nchwij,fcij->nfhw", windows(x, 3, 1, pad, 0), w, optimize=True),
        )
        return "Transpose", [y], {"perm": [0, 2, 3, 1]}, lambda x: x.transpose(0, 2, 3, 1)


def generator_for(seed):
    kinds = (Generator, Deep, Huge, Generator, Reused, Thin, Wide)
    return kinds[seed % len(kinds)](seed)
