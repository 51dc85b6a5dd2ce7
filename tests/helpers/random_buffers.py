"""Seeded random programs in which memrefs overlap, and control flow chooses among them.

Each is written twice, line for line: in MLIR, and in Python on NumPy's views. Its blocks branch to
each other at random. Now and then an index is out of range, which both must notice.
"""

import itertools
import random
from contextlib import contextmanager

import numpy as np

VIEW = "memref<?xindex, strided<[?], offset: ?>>"
_STATE = (VIEW, VIEW, "index", "index")
"""What each block and each loop is given."""


def _position(array, index):
    if not 0 <= index < len(array):
        raise IndexError(index)
    return index


def _subview(array, start, size, step):
    if size < 0 or not 0 <= start <= len(array):
        raise IndexError(start)
    if size:
        _position(array, start), _position(array, start + (size - 1) * step)
    return array[start::step][:size]


def _add(a, b, out):
    for n in range(len(out)):
        out[n] = a[n] + b[n]


def _join(names):
    return ", ".join(f"%{name}" for name in names)


class Program:
    """`text` has a function of two arrays and two numbers, which `run` imitates."""

    def __init__(self, seed):
        self._random, self._numbers = random.Random(seed), itertools.count()
        self._mlir, self._python, self._indent, self._depth = [], [], 1, 0
        self._values = {VIEW: [], "index": ["p", "q"]}
        for name in "xy":
            self._define(VIEW, f"memref.cast %{name} : memref<?xindex> to {VIEW}", name)
        self._x = self._values[VIEW][0]
        self._add_blocks(self._random.choice((1, 1, 2, 3, 4, 5)))
        signature = "%x: memref<?xindex>, %y: memref<?xindex>, %p: index, %q: index"
        self.text = "\n".join([f"func.func @main({signature}) -> index {{", *self._mlir, "}"])
        scope = {"np": np, "position": _position, "subview": _subview, "add": _add}
        exec("\n".join(["def run(x, y, p, q):", *self._python]), scope)
        self.run = scope["run"]

    def _write(self, mlir, python=None):
        self._mlir.append(mlir)
        if python:
            self._python.append("    " * self._indent + python)

    def _names(self, types):
        names = [f"v{next(self._numbers)}" for _ in types]
        for name, type in zip(names, types, strict=True):
            self._values.setdefault(type, []).append(name)
        return names

    def _define(self, type, mlir, python):
        (name,) = self._names([type])
        self._write(f"%{name} = {mlir}", f"{name} = {python}")
        return name

    @contextmanager
    def _scope(self):
        values = {type: list(names) for type, names in self._values.items()}
        self._indent, self._depth = self._indent + 1, self._depth + 1
        yield
        self._values, self._indent, self._depth = values, self._indent - 1, self._depth - 1

    def _pick(self, type):
        names = self._values[type]
        return self._random.choice(names[-3:] if self._random.random() < 0.6 else names)

    # Numbers

    def _constant(self, number):
        return self._define("index", f"arith.constant {number} : index", str(number))

    def _affine(self, formula, *operands):
        """`formula` is in Python, of `s0`, `s1`, ... A tuple stands for its least."""
        symbols = ", ".join(f"s{n}" for n in range(len(operands)))
        text = formula.replace("//", "floordiv").replace("%", "mod")
        return self._define(
            "index",
            f"affine.min affine_map<()[{symbols}] -> ({text})>()[{_join(operands)}]",
            f"(lambda {symbols}: min([{formula}]))({', '.join(operands)})",
        )

    def _length(self, view):
        zero = self._constant(0)
        return self._define("index", f"memref.dim %{view}, %{zero} : {VIEW}", f"len({view})")

    def _index(self, view):
        if self._random.random() < 0.03:
            return self._pick("index")
        return self._affine("s0 % 5, s1 - 1", self._pick("index"), self._length(view))

    def _test(self):
        a, b = (
            self._affine("s0 % 3", self._pick("index")),
            self._constant(self._random.randint(1, 2)),
        )
        return self._define("i1", f"arith.cmpi slt, %{a}, %{b} : index", f"{a} < {b}")

    # Memory

    def _view(self, source, start, size, step):
        return self._define(
            VIEW,
            f"memref.subview %{source}[%{start}] [%{size}] [{step}] : {VIEW} to {VIEW}",
            f"subview({source}, {start}, {size}, {step})",
        )

    def _slice(self):
        source, step = self._pick(VIEW), self._random.choice((1, 1, 2, -1))
        start = self._index(source)
        most = "s0 + 1" if step < 0 else f"(s1 - s0 - 1) // {step} + 1"
        self._view(source, start, self._affine(most, start, self._length(source)), step)

    def _allocate(self):
        size = self._random.choice((self._constant(6), self._length(self._x)))
        value, new = self._pick("index"), f"new{next(self._numbers)}"
        self._write(f"%{new} = memref.alloc(%{size}) : memref<?xindex>")
        self._write(f"linalg.fill ins(%{value} : index) outs(%{new} : memref<?xindex>)")
        cast = f"memref.cast %{new} : memref<?xindex> to {VIEW}"
        self._define(VIEW, cast, f"np.full({size}, {value})")

    def _load(self):
        index = self._index(view := self._pick(VIEW))
        loaded = self._define(
            "index",
            f"memref.load %{view}[%{index}] : {VIEW}",
            f"int({view}[position({view}, {index})])",
        )
        self._values["index"].remove(loaded)  # sums of elements may be near the limits of 64 bits
        self._affine("s0 % 1001 + s1 % 7", loaded, self._pick("index"))

    def _store(self):
        value, view = self._pick("index"), self._pick(VIEW)
        index = self._index(view)
        python = f"{view}[position({view}, {index})] = {value}"
        self._write(f"memref.store %{value}, %{view}[%{index}] : {VIEW}", python)

    def _alike(self, count):
        views = [self._pick(VIEW) for _ in range(count)]
        size = self._affine(", ".join(f"s{n}" for n in range(count)), *map(self._length, views))
        return [self._view(view, self._constant(0), size, 1) for view in views]

    def _copy(self):
        a, b = self._alike(2)
        self._write(f"memref.copy %{a}, %{b} : {VIEW} to {VIEW}", f"{b}[:] = {a}.copy()")

    def _sum(self):
        a, b, c = self._alike(3)
        mlir = f"linalg.add ins(%{a}, %{b} : {VIEW}, {VIEW}) outs(%{c} : {VIEW})"
        self._write(mlir, f"add({a}, {b}, {c})")

    def _select(self):
        test, a, b = self._test(), self._pick(VIEW), self._pick(VIEW)
        self._define(VIEW, f"arith.select %{test}, %{a}, %{b} : {VIEW}", f"{a} if {test} else {b}")

    # Control

    def _steps(self):
        plain = (self._slice, self._allocate, self._load, self._store, self._copy, self._sum)
        nested = (self._if, self._for) if self._depth < 2 else ()
        for _ in range(self._random.randint(1, 3)):
            self._random.choice((*plain, self._select, self._load, self._store, *nested))()
        return [self._pick(type) for type in _STATE]

    def _yield(self, values, targets):
        python = f"{', '.join(targets)} = {', '.join(values)}"
        self._write(f"scf.yield {_join(values)} : {', '.join(_STATE)}", python)

    def _results(self, stem):
        for n, type in enumerate(_STATE):
            same = f"memref.cast %{stem}#{n} : {VIEW} to {VIEW}"
            same = same if type == VIEW else f"arith.maxsi %{stem}#{n}, %{stem}#{n} : index"
            self._define(type, same, f"{stem}_{n}")

    def _if(self):
        test, stem = self._test(), f"r{next(self._numbers)}"
        start = f"%{stem}:4 = scf.if %{test} -> ({', '.join(_STATE)}) {{"
        for opening in ((start, f"if {test}:"), ("} else {", "else:")):
            self._write(*opening)
            with self._scope():
                self._yield(self._steps(), [f"{stem}_{n}" for n in range(4)])
        self._write("}")
        self._results(stem)

    def _for(self):
        first, stem = [self._pick(type) for type in _STATE], f"r{next(self._numbers)}"
        bounds = self._constant(0), self._affine("s0 % 5", self._pick("index")), self._constant(1)
        carried = [f"{stem}_{n}" for n in range(4)]
        self._write("", f"{', '.join(carried)} = {', '.join(first)}")
        self._write("", f"for {stem}_i in range({bounds[1]}):")
        with self._scope():
            index, *names = self._names(["index", *_STATE])
            pairs = ", ".join(f"%{a} = %{b}" for a, b in zip(names, first, strict=True))
            self._write(
                f"%{stem}:4 = scf.for %{index} = %{bounds[0]} to %{bounds[1]} step %{bounds[2]} "
                f"iter_args({pairs}) -> ({', '.join(_STATE)}) {{",
                f"{index}, {', '.join(names)} = {stem}_i, {', '.join(carried)}",
            )
            self._yield(self._steps(), carried)
        self._write("}")
        self._results(stem)

    def _edge(self, block, fuel):
        values = [*(self._pick(type) for type in _STATE), fuel]
        mlir = f"^b{block}({_join(values)} : {', '.join(_STATE)}, index)"
        return mlir, f"({block}, ({', '.join(values)}))"

    def _add_blocks(self, count):
        """A branch to any block uses up fuel. One with none left goes to a later block."""
        edge = self._edge(0, self._constant(6))
        self._write(f"cf.br {edge[0]}", f"block, state = {edge[1]}")
        self._write("", "while True:")
        self._indent, self._depth = self._indent + 1, -1
        for block in range(count):
            self._write("", f"if block == {block}:")
            with self._scope():
                types = (*_STATE, "index")
                *_, fuel = names = self._names(types)
                declared = ", ".join(f"%{x}: {type}" for x, type in zip(names, types, strict=True))
                self._write(f"^b{block}({declared}):", f"{', '.join(names)} = state")
                *_, result = self._steps()
                if block == count - 1:
                    self._write(f"return %{result} : index", f"return {result}")
                else:
                    self._branch(block, count, fuel)

    def _branch(self, block, count, fuel):
        a, b = self._affine("s0 % 3, s1", self._pick("index"), fuel), self._constant(0)
        test = self._define("i1", f"arith.cmpi sgt, %{a}, %{b} : index", f"{a} > {b}")
        taken = self._edge(self._random.randrange(count), self._affine("s0 - 1", fuel))
        other = self._edge(self._random.randrange(block + 1, count), fuel)
        self._write(
            f"cf.cond_br %{test}, {taken[0]}, {other[0]}",
            f"block, state = {taken[1]} if {test} else {other[1]}; continue",
        )
