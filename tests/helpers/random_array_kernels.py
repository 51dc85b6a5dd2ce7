"""Writes random kernels that rebind, swap and index arrays, call helpers, and add up in parallel.

All values are integers, so a compiled kernel must equal `lm.interpret` exactly. `a`, `b`, `x`, `y`
and `z` are vectors of one length, `v` and `w` are vectors of any length, and `m` is a matrix.
"""

import random

import numpy as np

HELPERS = """
def scaled(p, k=2, *, shift=0):
    return p * k + shift

def either(p, q, k):
    if k % 2:
        return p
    return q[::-1] + 1

def bump(p, k):
    p[0] += k
    return p[-1]

def ends(p):
    for i, e in enumerate(p):
        if e % 5 == 0:
            return i, e
    return -1, p[0]

@lm.kernel
def smoothed(p, turns):
    for _ in range(turns):
        p = (p + p[::-1]) % 17
    return p
"""
WHOLE, ANY = "abxyz", "abxyzvw"


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        # A few of the names may be rebound, so that the states stay under the limit.
        self.rebound = self.random.sample(WHOLE, 2)

    def pick(self, *options):
        return self.random.choice(options)

    def scalar(self):
        p, q = self.pick(*WHOLE), self.pick(*ANY)
        return self.pick(
            "s", "t", "k", "3", f"{p}[s % n]", f"{p}[-1]", f"len({q})", f"{q}.sum()", f"max({p})",
            f"bump({p}, t)", f"ends({p})[0]", f"np.dot({p}, {self.pick(*WHOLE)})",
            f"np.argmax({p})", f"({p}[{p} % 2 == 0]).sum()",
        )  # fmt: skip

    def vector(self, depth=2):
        """An expression for a vector of length n."""
        p = self.pick(*WHOLE)
        if not depth or self.random.random() < 0.25:
            return self.pick(p, p, p, f"{p}[::-1]", "m[s % 3]", "m[..., k % 3, :]", f"{p}[None][0]")
        left, right = self.vector(depth - 1), self.vector(depth - 1)
        return self.pick(
            f"({left} + {right})", f"({left} - {right})", f"({left} * {self.scalar()} % 19)",
            f"np.maximum({left}, {right})", f"scaled({left})", f"scaled({left}, shift={right})",
            f"{p}[{left} % n]", f"m[{left} % 3, {right} % n]", f"np.where({left} > 4, {right}, k)",
            f"(either({left}, {right}, s) + 0)", f"(m * {left}).sum(axis=0)",
        )  # fmt: skip

    def test(self):
        return f"{self.scalar()} % {self.pick(2, 3)} == {self.pick(0, 1)}"

    def simple(self):
        (r, u), p, q = self.random.sample(self.rebound, 2), self.pick(*WHOLE), self.pick(*WHOLE)
        e, f, view = self.vector(), self.vector(1), self.pick("v", "w")
        return self.pick(
            f"{r} = {e}", f"{r} = {e}", f"{r}, {u} = {u}, {r}",
            f"{r} = {p} if {self.test()} else {f}",
            f"{r} = either({p}, {q}, t)", f"{r} = smoothed({p}, k)", f"{p}[:] = {e}", f"{p} += {f}",
            f"{p}[{f} % 3 == 0] = {self.scalar()}", f"{p}[{q} > 5] += 2", f"{p}[{f} % n] = {e}",
            f"{p}[{q} > 3] += {f}[{q} > 3]", f"{r}, {p}[0], {u} = {q}, 5, {r}",
            f"m[{f} % 3, {q} % n] -= 1", f"m[:, {p} % 2 == 0] = t", f"m[s % 3] = {f}",
            f"{p}[t % n] = {self.scalar()}", f"s = {self.scalar()} % 23", f"t, s = ends({p})",
            f"{view} = {view}[1:]", f"{view} = {p}[s % n :: 2]", "v, w = w, v", f"{view}[::2] += k",
            f"{view} = {view}[1:] - {view}[:-1]", f"{view} = {p}[{q} > 3]",
            f"e = {e}\nf = e + {f}\n{p}[0] = 1\n{q}[:] = f - e",
            f"e = {f} + 1\nf = e[::-1]\ne[0] = t\n{q}[:] = f",
            f"for i, (g, h) in enumerate(zip({view}, reversed({p})), 1):\n"
            "    t = (t + i * g - h) % 29",
            f"for i in lm.parallel(n):\n    s += {p}[i] * i\n    t = max(t, {q}[i])",
            f"e = {f} + 0\nfor i in lm.prange(1, n):\n    {p}[e[i] % n] += i",
            f"e = {f} + 0\nfor i in lm.parallel(n):\n    {p}[i] = e[i - 1]",
        )  # fmt: skip

    def block(self, depth, in_loop):
        lines = []
        for _ in range(self.random.randint(1, 3)):
            kind = self.random.random() if depth else 1
            if kind < 0.2:
                lines += [f"if {self.test()}:", *self.inner(depth, in_loop)]
                lines += self.pick([], ["else:", *self.inner(depth, in_loop)])
            elif kind < 0.35:
                lines += [f"for j{depth} in range(k + 1):", *self.inner(depth, True)]
            elif kind < 0.42:
                count = f"c{depth}"
                lines += [f"{count} = 0", f"while {count} < k:", f"    {count} += 1"]
                lines += self.inner(depth, True)
            elif in_loop and self.random.random() < 0.2:
                lines += [f"if {self.test()}:", f"    {self.pick('break', 'continue')}"]
            else:
                lines += self.simple().split("\n")
        return lines

    def inner(self, depth, in_loop):
        return [f"    {line}" for line in self.block(depth - 1, in_loop)]


def source(seed):
    writer = Writer(seed)
    start = [
        "n, s, t = len(a), 1, 2",
        "x, y, z = a + b, m[0].copy(), np.arange(n)",
        "v, w = a, z[1:]",
    ]
    result = ", ".join(writer.random.sample(ANY, 2))
    lines = [*start, *writer.block(2, False), *writer.block(2, False), f"return s, t, {result}"]
    return [HELPERS, "@lm.kernel", "def kernel(a, b, m, k):", *(f"    {line}" for line in lines)]


def cases(seed):
    numbers = np.random.default_rng(seed)
    for n, k in ((1, 1), (7, 0), (6, 3), (70, 2), (9, 4)):
        yield *numbers.integers(0, 12, (2, n)), numbers.integers(0, 12, (3, n)), k
