"""An author's ops on tensors: what their loops may do, and the errors that name them."""

import numpy as np
import pytest
from graphs import N, as_graph
from numpy.testing import assert_array_equal
from xdsl.interfaces import HasFolderInterface
from xdsl.ir import Dialect
from xdsl.irdl import IRDLOperation, irdl_op_definition, operand_def, result_def

import lamina as lm
from lamina import authoring, f32, i32
from lamina.authoring import TensorType, spec_of


def op_with(*bases, **methods):
    fields = {"name": "mine.op", "x": operand_def(TensorType), "y": result_def(TensorType)}
    return irdl_op_definition(type("Op", (IRDLOperation, *bases), fields | methods))


def with_loops(build):
    return op_with(authoring.Bufferizable, bufferize=lambda _, b, xs, ys: build(b, *xs, *ys))


def applying(op, takes=f32[N], gives=f32[N]):
    def build(x):
        return op(operands=[x], result_types=[TensorType.of(gives)])

    return as_graph(lambda x: authoring.apply_op(build, x), takes)


def compiled(op, *specs):
    extension = lm.Extension(name="mine", dialects=[Dialect("mine", [op])])
    return lm.compile(applying(op, *specs), extensions=[extension])


def test_a_loops_index_compares_as_the_program_runs():
    def first(builder, x, y):
        with builder.loop(spec_of(x).shape[0]) as i:
            builder.store(0, y, i)
            with builder.when(i == 0):
                builder.store(1, y, i)

    assert compiled(with_loops(first))(np.zeros(3, np.float32)).tolist() == [1, 0, 0]


@pytest.mark.parametrize(("count", "total"), [(4, 6), (0, 0), (-3, 0)])
def test_a_loops_extent_may_come_from_data(count, total):
    def triangle(builder, x, y):
        builder.store(0, y)
        with builder.loop(builder.load(x)) as k:
            builder.store(builder.load(y) + k, y)

    assert compiled(with_loops(triangle), i32[()], i32[()])(np.int32(count)) == total


def long_vector(builder, x, y):
    with builder.loop(spec_of(x).shape[0], "vectorize") as i:
        builder.store(1, y, i)


def stale_index(builder, x, y):
    with builder.loop(spec_of(x).shape[0]) as i:
        builder.store(1, y, i)
    builder.store(2, y, i)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (long_vector, "a fixed extent"),
        (stale_index, "wrong loops"),
        (lambda builder, x, y: None, "must write each of its outputs"),
        (lambda builder, x, y: builder.store(0, x, 0), "write an input"),
        (lambda builder, x, y: 1 / 0, r"ZeroDivisionError.*raised at .*test_own_ops\.py:\d+"),
    ],
)
def test_wrong_loops_name_the_op_and_its_extension(build, message):
    with pytest.raises(lm.CompileError, match=rf"mine\.op.*{message}.*the extension mine"):
        compiled(with_loops(build))


@pytest.mark.parametrize(
    ("fold", "message"),
    [(lambda op: [op.x], "which is not its type"), (lambda op: op.x, "raised TypeError")],
)
def test_a_wrong_folder_is_refused(fold, message):
    bases = authoring.Expandable, HasFolderInterface
    op = op_with(*bases, expand=lambda _, x: x.astype(i32), fold=fold)
    with pytest.raises(lm.CompileError, match=rf"mine\.op.*{message}"):
        compiled(op, f32[N], i32[N])


def test_a_type_made_from_a_spec_says_how_to_make_it():
    with pytest.raises(lm.CompileError, match=r"TensorType\.of\(f32\[N\]\)"):
        TensorType(f32[N])


def test_the_c_back_end_leaves_an_opaque_op_on_the_host():
    def twice(builder, x, y):
        with builder.loop(spec_of(x).shape[0]) as i:
            builder.store(builder.load(x, i) * 2, y, i)

    inner = applying(with_loops(twice))
    doubled = lm.operator(lambda x: inner(x))
    program = lm.compile(as_graph(lambda x: doubled(x) + 1, f32[N]), backends=["c"])
    assert_array_equal(program(np.float32([1, 2])), [3, 5])
