"""What a kernel refuses at compile time, and what it checks when it runs."""

import re
import runpy
import textwrap

import numpy as np
import pytest
from graphs import M, N, random_array

import lamina as lm
from lamina import f32, i64

PRELUDE = """import numpy as np
import lamina as lm
from lamina import f32, i64, ops
N, M, K = lm.dim("N"), lm.dim("M"), lm.dim("K")
TABLE = np.zeros(4, np.float32)
@lm.kernel
def copy(source: f32[N], target: f32[N]):
    target[:] = source
@lm.kernel
def main(a: f32[N], b: f32[8, 8], at: i64[M], n: i64):
"""


def compiled(body, folder, **options):
    """The kernel with this body, in which `# !` marks the line at fault. Also that line's place."""
    text = PRELUDE + textwrap.indent(body, "    ") + "\n"
    (folder / "user.py").write_text(text)
    number, line = next((n, x) for n, x in enumerate(text.splitlines(), 1) if "# !" in x)
    main = runpy.run_path(str(folder / "user.py"))["main"]
    return lambda: lm.compile(
        main, **options
    ), rf"(?s)user.py:{number}: .*{{}}.*\n +{re.escape(line.strip())}(\n +\^+|\n  where .*)?$"


REFUSED = [
    ("x = [i for i in range(n)]  # !", r"this kind of Python \(ListComp\).*write a loop"),
    ("with open('f'):  # !\n    pass", "With"),
    ("for i in range(3):  # !\n    pass\nelse:\n    pass", "For"),
    ("open(n)  # !", "cannot call 'open'"),
    ("a[0] = np.random.random()  # !", "cannot call"),
    ("a[0] = missing  # !", "the name 'missing' is not defined"),
    ("a[0] = 1 / 0  # !", "division by zero"),
    ("a[0] = K  # !", "no parameter has the size K"),
    ("at[0] = a[0]  # !", "the array is i64, but is given f32"),
    ("a[a[0]] = 1  # !", "an index must be an integer"),
    ("n = 0.5  # !", "n is i64, but is given f64"),
    ("b[:] = b[:3]  # !", r"\[3, 8\] must broadcast to \[8, 8\]"),
    ("ops.matmul(b, b[:4], out=b)  # !", "needs equal inner sizes"),
    ("copy(at, a)  # !", r"copy takes source: f32\[N\], but is given i64\[M\]"),
    ("copy(n, a)  # !", "is given a scalar"),
    ("copy(a)  # !", "missing a required argument"),
    ("return 'n'  # !", "a kernel returns scalars and arrays"),
    ("if a > 0:  # !\n    pass", "neither true nor false"),
    ("if n:\n    x = 1\na[0] = x  # !", "x is assigned in only one branch"),
    ("for i in range(n):\n    pass\na[0] = i  # !", "i changes in a loop"),
    (
        "v = a\nif n:\n    v = b\nv[0] = 1  # !",
        r"one dtype and rank.*rank 2, at \S+:13: v = b.*rank 1, at \S+:11: v = a",
    ),
    ("v = a\nfor i in range(n):  # !\n    v = at\nv[0] = 1", "f32.*v = a.*i64.*v = at"),
    ("v = a\nfor i in range(n):  # !\n    v = np.concatenate([v, v])\na[0] = v[0]", "largest size"),
    ("TABLE[0] = 1  # !", "an array from Python is a constant"),
    ("copy(b[0, :4], TABLE)  # !", "an array from Python is a constant"),
    ("ops.broadcast_to(b[0], (2, 8))[0, 0] = 1  # !", "a broadcast view repeats its elements"),
    ("v = b.T.reshape(-1)\nv[0] = 1  # !", "no strides express this view"),
    ("(a + 1)[1:] = 1  # !", "only a buffer, or a view"),
    ("b[8, 0] = 1  # !", r"out of range for axis 0 of f32\[8, 8\]"),
    ("b[0, -9] = 1  # !", "out of range for axis 1"),
    ("for i in range(9):\n    b[i, 0] = 1  # !", "out of range"),
    ("for i in range(N):\n    a[i + 1] = 1  # !", "out of range"),
    ("copy(a, a)  # !", "copy writes target, so source and target must not overlap"),
    ("copy(b[0, 1:], b[0, :-1])  # !", "must not overlap"),
    (
        "for i in lm.parallel(N):  # !\n    a[0] += a[i]",
        r"may touch the same element of a, in `a\[0\] \+= a\[i\]`",
    ),
    ("for i in lm.parallel(N - 1):  # !\n    a[i] = a[i + 1]", "independent=True"),
    ("for i in lm.parallel(M):  # !\n    a[at[i]] = 1", "may touch the same element"),
    ("for i, j in lm.parallel(4, 4):  # !\n    b[0, i + j] = 1", "may touch the same element"),
    ("for i in lm.parallel(8):  # !\n    copy(b[i], b[7 - i])", "may touch the same element"),
    ("for i in lm.parallel(8):  # !\n    b[i] = b[:, i] * 2", "may touch the same element"),
    ("s = 0\nfor i in lm.parallel(N):\n    s += a[i]  # !\n    a[i] = s", "iteration has its own"),
    ("s = 1\nfor i in lm.parallel(N):\n    s += a[i]  # !\n    s *= 2", "iteration has its own"),
    ("v = a\nfor i in lm.parallel(M):  # !\n    a[at[i]] += v[0]", "adds up a, and also uses it"),
    ("for i in lm.parallel(N):\n    break  # !", "cannot be left early"),
]


@pytest.mark.parametrize(("body", "message"), REFUSED)
def test_refused_with_the_file_line_and_text(body, message, tmp_path):
    build, pattern = compiled(body, tmp_path)
    with pytest.raises(lm.CompileError, match=pattern.format(message)):
        build()


CHECKED = [
    ("a[n] = 1  # !", [-5, 4], [-6, 5, 2**63 - 1, -(2**63)]),
    ("for i in range(n):\n    a[i] = 1  # !", [-1, 5], [6]),
    ("for i in range(3):\n    a[n + i] = 1  # !", [-5, -1, 2], [-6, 3, 2**63 - 1]),
    ("for i in range(n):\n    if a[i] == 0:  # !\n        break", [99], []),
    ("for i in range(9):\n    if i < n:\n        a[i] = 1  # !", [5], [6]),
    ("for i in lm.parallel(n):\n    a[i] = 1  # !", [5], [100_000]),
    ("b[n, :] = 1  # !", [-8, 7], [-9, 8]),
    ("copy(b[0, :n], a)  # !", [5, -3], [4, 6]),
    ("a[:] = b[0, :n]  # !", [5, 1], [4]),
    ("copy(b[n], b[3])  # !", [2, 4, -1], [3, -5]),
    ("copy(b[:, n], b[:, 3])  # !", [2, 4], [3]),
    ("t = ops.zeros((n, n, n), f32)  # !\na[0] = t.sum()", [0, 3], [-1, 2**22, 2**40, 2**62]),
    ("assert n > 0, 'positive'  # !", [1], [0]),
]


def arguments(n):
    return np.zeros(5, np.float32), np.zeros((8, 8), np.float32), np.zeros(2, np.int64), n


@pytest.mark.parametrize(("body", "good", "bad"), CHECKED)
def test_checked_at_run_time(body, good, bad, tmp_path):
    build, pattern = compiled(body, tmp_path)
    program = build()
    for n in good:
        assert program(*arguments(n)) is None
    for n in bad:
        with pytest.raises(lm.InputError, match=pattern.partition(" ")[0]):
            program(*arguments(n))


@lm.kernel
def add(a: f32[N], b: f32[M]):
    for i in range(N):
        a[i] += b[i]


def test_a_check_leaves_its_loop():
    fast, _, slow = lm.compile(add).ir("loop").partition("} else {")
    assert "loop.if [N <= M]" in fast
    assert "loop.require" not in fast
    assert "loop.require" in slow


def test_one_option_drops_the_checks():
    @lm.kernel
    def gather(a: f32[N], at: i64[M], out: f32[N]):
        for i in range(N):
            out[i] = a[at[i]]

    program, a = lm.compile(gather, checks=False), random_array(3)
    program(a, np.array([2, -2, 0]), out := np.empty_like(a))
    assert out.tolist() == a[::-1].tolist()
    assert not re.search("loop.require|loop.check", program.ir("loop"))


def test_a_loop_can_be_declared_independent():
    @lm.kernel
    def scatter(at: i64[N], out: i64[N]):
        for i in lm.parallel(N, independent=True):
            out[at[i]] = i

    at = np.random.default_rng(0).permutation(50_000)
    lm.compile(scatter, threads=2)(at, out := np.empty_like(at))
    np.testing.assert_array_equal(out, np.argsort(at))


def test_a_written_argument_must_be_writable_and_overlap_nothing():
    program, x = lm.compile(add), np.arange(6, dtype=np.float32)
    program(x[::2], x[1::2])
    assert x.tolist() == [1, 1, 5, 3, 9, 5]
    with pytest.raises(lm.InputError, match="writes 'a', so it must not overlap 'b'"):
        program(x[1:], x)
    with pytest.raises(lm.InputError, match="writes 'a', whose elements overlap"):
        program(np.lib.stride_tricks.as_strided(x, (3,), (0,)), x.copy())
    x.flags.writeable = False
    with pytest.raises(lm.InputError, match="'a' is read-only, and the kernel writes it"):
        program(x, x.copy())


def test_a_kernel_must_return_what_it_declares():
    @lm.kernel
    def maybe(n: i64) -> i64:
        if n > 0:
            return n

    with pytest.raises(lm.CompileError, match=r"safety.py:\d+: maybe can reach its end"):
        lm.compile(maybe)
