"""Random kernels of integer arithmetic, views and branches, and the oracle that runs them."""

import ast
import operator
import random
from dataclasses import dataclass, field, replace

import numpy as np

WEAK = "int"
"""The type of Python's own integers: loop indices, sizes, and what is made of them."""
DTYPES = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
HUGE = [2**31, 2**32 + 1, 2**46, 2**47, 2**50 + 3, 2**62, 2**63 - 1, 6364136223846793005]
HEADER = """import numpy as np
import lamina as lm
N, R, C = lm.dim("N"), lm.dim("R"), lm.dim("C")
"""


@dataclass(frozen=True)
class Array:
    name: str
    dtype: str
    rank: int
    writable: bool = True


@dataclass
class Names:
    """What a statement can use."""

    arrays: list
    scalars: dict
    """The type of each."""
    variables: list = field(default_factory=list)
    """The scalars that it may assign."""
    in_loop: bool = False

    def nested(self, **changes):
        copies = {"arrays": list(self.arrays), "scalars": dict(self.scalars)}
        return replace(self, **copies | {"variables": list(self.variables)} | changes)


def indented(lines):
    return [f"    {line}" for line in lines]


class Generator(random.Random):
    """`source` defines `kernel(a, b, m, out, p, q, s)`."""

    def __init__(self, seed):
        super().__init__(seed)
        self.count = 0
        self.dtypes = self.choices(DTYPES, k=2)
        self.matrix = self.choice([("R", "C"), (4, 6)])
        self.offset = self.choice(HUGE[:-2])
        """A huge constant that the arguments are sometimes close to."""
        first, second = self.dtypes
        arrays = [Array("a", first, 1), Array("b", second, 1), Array("m", "int64", 2)]
        names = Names(arrays, {"p": "int64", "q": "int64", "s": first})
        self.kinds = self.choice(
            [
                [self.assignment, self.store, self.record, self.loop, self.branch],
                [self.assignment, self.record, self.loop, self.loop, self.rounds, self.cascade],
                [self.view, self.view, self.fill, self.store, self.total, self.loop],
            ]
        )
        body = self.block(names, 2, self.randint(2, 4))
        body += [line for x in names.arrays[3:][-2:] for line in self.total(names, 0, x)]
        types = [f"lm.{x[0]}{x.lstrip('uint')}" for x in self.dtypes]
        head = (
            f"def kernel(a: {types[0]}[N], b: {types[1]}[7], m: lm.i64[{self.matrix[0]}, "
            f"{self.matrix[1]}], out: lm.i64[8], p: lm.i64, q: lm.i64, s: {types[0]}):"
        )
        self.source = HEADER + "\n".join([head, *indented(body), ""])

    def arguments(self):
        def numbers(dtype, shape):
            limits = np.iinfo(dtype)
            pool = [0, 1, 2, 3, 5, limits.max, limits.min, limits.max // 3, max(limits.min, -2)]
            return np.array(self.choices(pool, k=int(np.prod(shape))), dtype).reshape(shape)

        def integer():
            near = self.choice([0, 0, 0, 0, 0, self.offset, self.offset, -self.offset])
            extreme = self.choice([2**63 - 1, -(2**63), *HUGE])
            return np.int64(extreme if self.random() < 0.15 else near + self.randint(-2, 4))

        shape = [x if isinstance(x, int) else self.randint(1, 5) for x in self.matrix]
        first, second = self.dtypes
        matrix = np.arange(1, 1 + np.prod(shape), dtype=np.int64).reshape(shape)
        arrays = numbers(first, self.randint(3, 9)), numbers(second, 7), matrix
        return *arrays, np.zeros(8, np.int64), integer(), integer(), numbers(first, ())[()]

    def fresh(self, stem):
        self.count += 1
        return f"{stem}{self.count}"

    # Expressions

    def constant(self):
        value = self.choice([*HUGE, self.offset]) if self.random() < 0.4 else self.randint(1, 9)
        return str(value) if self.random() < 0.8 else f"(-{value})"

    def leaf(self, names, type):
        found = [name for name, each in names.scalars.items() if each == type]
        if type == WEAK:
            return self.choice([*found, *found, *found, "len(a)"])
        arrays = [x for x in names.arrays if x.dtype == type and x.rank]
        if arrays and (not found or self.random() < 0.5):
            return self.element(names, self.choice(arrays))
        return self.choice(found or [f"np.{type}(p)"])

    def scalar(self, names, type, depth):
        if depth == 0:
            return self.leaf(names, type)
        left, kind = self.scalar(names, type, depth - 1), self.random()
        if kind < 0.1:
            other = self.scalar(names, type, depth - 1)
            if kind < 0.05:
                return f"{self.choice(['min', 'max'])}({left}, {other})"
            return f"({left} if {self.test(names)} else {other})"
        if kind < 0.2:
            return f"({left} {self.choice(['<<', '>>'])} {self.randint(0, 63)})"
        if kind < 0.25:
            return self.choice(["(-{})", "(~{})", "abs({})", "({} ** 2)"]).format(left)
        if kind < 0.32 and type == WEAK:
            tests = (f"({self.comparison(names, [WEAK])})" for _ in range(2))
            return f"({self.choice([' + ', ' - ']).join(tests)})"
        if kind < 0.4:
            other = self.choice([x for x in ("int64", *self.dtypes) if x != "uint64"])
            cast = "int" if type == WEAK else f"np.{type}"
            return f"{cast}({self.scalar(names, other, depth - 1)})"
        sides = [left, self.partner(names, type, depth - 1)]
        symbol = self.choice(["+", "-", "*", "+", "-", "*", "//", "%", "%", "^", "&", "|"])
        return f"({f' {symbol} '.join(sides[:: self.choice([1, 1, -1])])})"

    def partner(self, names, type, depth):
        """An operand that leaves the result of this type."""
        kind = self.random()
        if kind < 0.3:
            return self.scalar(names, type, depth)
        if type in (WEAK, "int64"):
            return self.constant() if kind < 0.75 else self.scalar(names, WEAK, depth)
        if kind < 0.55:
            return str(self.choice([1, 3, 7, 100, np.iinfo(type).max, np.iinfo(type).max // 3]))
        weak = self.scalar(names, WEAK, depth)
        return weak if kind > 0.9 and type != "uint64" else f"({weak} % 100)"

    def integer(self, names, depth):
        return self.scalar(names, self.choice([WEAK, WEAK, "int64", *self.dtypes]), depth)

    def comparison(self, names, types):
        left = self.scalar(names, self.choice(types), self.randint(0, 1))
        right = self.constant() if self.random() < 0.5 else self.leaf(names, self.choice(types))
        return f"{left} {self.choice(['<', '<=', '>', '>=', '==', '!='])} {right}"

    def test(self, names):
        types = [WEAK, WEAK, "int64", *self.dtypes]
        tests = [self.comparison(names, types) for _ in range(self.choice([1] * 12 + [2, 2, 10]))]
        return self.choice([" and ", " or "]).join(tests)

    def near(self, names):
        """An integer that is often close to 0, though it may be made of huge ones."""
        index, data = self.leaf(names, WEAK), self.choice("pq")
        forms = [index, data, f"{index} - 2", f"{data} + {index}", f"{data} - {self.offset}"]
        forms += [f"{data} + {index} - {self.offset}", f"{index} * {2**62} * 4", f"min({data}, 2)"]
        return self.choice(forms)

    def element(self, names, array):
        def index(axis):
            if self.random() < 0.12:
                return self.near(names)
            value = self.scalar(names.nested(arrays=[]), self.choice([WEAK, "int64"]), 1)
            return f"{value} % {array.name}.shape[{axis}]"

        return f"{array.name}[{', '.join(map(index, range(array.rank)))}]"

    def slice(self, names):
        def bound():
            kind = self.random()
            return "" if kind < 0.4 else self.constant() if kind < 0.55 else self.near(names)

        if self.random() < 0.25:
            return f"{(start := self.near(names))}:{start} + {self.choice([1, 1, 2, 3])}"
        step = self.choice(["", "", "", "", "2", "-1", "-2", self.constant(), "q | 1"])
        return f"{bound()}:{bound()}:{step}"

    def chain(self, names, array):
        """A view of a view of ... an array."""
        text, rank, writable = array.name, array.rank, array.writable
        for _ in range(self.randint(1, 3)):
            kind = self.random()
            if kind < 0.45:
                keys = (self.slice(names) if self.random() < 0.6 else ":" for _ in range(rank))
                text += f"[{', '.join(keys)}]"
            elif kind < 0.6:
                text += ".T"
            elif kind < 0.68:
                text = f"np.flip({text}, 0)"
            elif kind < 0.74 and rank == 2:
                text, rank = f"{text}[{self.near(names)}]", 1
            elif rank == 1:
                text, rank = text + self.choice(["[None]", "[:, None]"]), 2
            else:
                text, rank, writable = f"{text}.reshape(-1)", 1, False
        return Array(text, array.dtype, rank, writable)

    # Statements

    def block(self, names, depth, length):
        return [line for _ in range(length) for line in self.choice(self.kinds)(names, depth)]

    def note(self, value):
        """Mixes a value into the output."""
        slot = self.randrange(8)
        return [f"out[{slot}] = out[{slot}] * 31 + np.int64({value})"]

    def record(self, names, depth):
        return self.note(self.integer(names, 3))

    def assignment(self, names, depth):
        if names.variables and self.random() < 0.5:
            name = self.choice(names.variables)
        else:
            name = self.fresh("x")
        type = names.scalars.get(name) or self.choice([WEAK, WEAK, "int64", *self.dtypes])
        line = f"{name} = {self.scalar(names, type, 2)}"
        names.scalars[name] = type
        names.variables.append(name)
        return [line, *self.note(name)]

    def rounds(self, names, depth):
        name, lines = self.fresh("x"), []
        for _ in range(self.randint(2, 12)):
            modulus = self.choice(["len(a)", "1009", str(self.choice(HUGE))])
            factor = self.choice([self.constant(), name, self.leaf(names, WEAK)])
            lines.append(f"{name} = ({name} * {factor} + {self.constant()}) % {modulus}")
        first = f"{name} = {self.leaf(names, WEAK)}"
        names.scalars[name] = WEAK
        return [first, *lines, *self.note(name)]

    def store(self, names, depth):
        array = self.choice([x for x in names.arrays if x.writable])
        return [f"{self.element(names, array)} = {self.scalar(names, array.dtype, 1)}"]

    def view(self, names, depth):
        view = self.chain(names, self.choice(names.arrays[2:] * 3 + names.arrays[:1]))
        names.arrays.append(replace(view, name=self.fresh("v")))
        return [f"{names.arrays[-1].name} = {view.name}"]

    def fill(self, names, depth):
        array = self.choice([x for x in names.arrays[2:] if x.writable])
        value = self.choice([self.leaf(names, array.dtype), f"{array.name}[::-1]"])
        return [f"{array.name}[...] {self.choice(['=', '+='])} {value}"]

    def total(self, names, depth, array=None):
        """Reads an array: all at once, or in order."""
        array, item = array or self.choice(names.arrays[2:]), self.fresh("e")
        if array.rank > 1:
            return self.note(f"{array.name}.sum()")
        return [f"for {item} in {array.name}:", *indented(self.note(item))]

    def loop(self, names, depth):
        if depth == 0:
            return self.record(names, depth)
        index, start = self.fresh("i"), self.choice([self.near(names), str(self.offset)])
        step = self.choice(["1", "-2", "q | 1", self.constant()])
        over = self.choice(
            [
                *["len(a)"] * 3,
                "len(a) - 1, -1, -2",
                "0, len(a), len(m)",
                f"{self.integer(names, 1)} % 5",
                f"{start}, {start} + 3",
                f"{start}, {self.near(names)}, {step}",
                f"{-self.offset}, {self.offset}, {self.offset // 2}",
            ]
        )
        inner = names.nested(in_loop=True)
        inner.scalars[index] = WEAK
        return [
            f"for {index} in range({over}):",
            *indented(self.block(inner, depth - 1, self.randint(1, 2))),
        ]

    def branch(self, names, depth):
        if depth == 0:
            return self.store(names, depth)
        lines = []
        for head in [f"if {self.test(names)}:", "else:"][: self.randint(1, 2)]:
            body = self.block(names.nested(), depth - 1, 1)
            if names.in_loop and self.random() < 0.3:
                body.append(self.choice(["break", "continue"]))
            lines += [head, *indented(body)]
        return lines

    def cascade(self, names, depth):
        name, key = self.fresh("x"), self.fresh("k")
        lines = [f"{key} = {self.scalar(names, WEAK, 1)} % 12"]
        for number in range(self.randint(2, 12)):
            test = f"{key} == {number}" if self.random() < 0.8 else self.test(names)
            lines += [f"{'el' * bool(number)}if {test}:", f"    {name} = {key} * {self.constant()}"]
        lines += ["else:", f"    {name} = -{key}"]
        names.scalars[name] = WEAK
        return lines + self.note(name)


# The oracle


class EndlessError(Exception):
    """A loop is too long to run."""


def _limited_range(*bounds):
    found = range(*bounds)
    if found[100:]:
        raise EndlessError
    return found


def _operate(name, *operands):
    """Python's operator, but that its own integers have 64 bits, and dividing by 0 gives 0."""
    try:
        result = getattr(operator, name)(*operands)
    except ZeroDivisionError:
        return 0
    return (result + 2**63) % 2**64 - 2**63 if type(result) is int else result


class _In64Bits(ast.NodeTransformer):
    NAMES = dict(
        zip(
            "Add Sub Mult FloorDiv Mod Pow LShift USub".split(),
            "add sub mul floordiv mod pow lshift neg".split(),
            strict=True,
        )
    )

    def visit(self, node):
        node = self.generic_visit(node)
        if isinstance(node, ast.BinOp | ast.UnaryOp) and type(node.op).__name__ in self.NAMES:
            operands = [x for x in ast.iter_child_nodes(node) if x is not node.op]
            name = ast.Constant(self.NAMES[type(node.op).__name__])
            return ast.Call(ast.Name("_operate", ast.Load()), [name, *operands], [])
        return node


def oracle(source):
    """The function of this source, for Python to run on NumPy arrays."""
    tree = ast.fix_missing_locations(_In64Bits().visit(ast.parse(source)))
    scope = {"_operate": _operate, "range": _limited_range, "abs": lambda x: _operate("abs", x)}
    exec(compile(tree, "<oracle>", "exec"), scope)
    return scope["kernel"]
