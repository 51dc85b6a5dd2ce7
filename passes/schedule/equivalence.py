"""Tests a function for `tensorize` against the tile that it replaces, by running both."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
from xdsl.dialects import arith
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block

from ...dialects import loop
from ...dialects.compute import expressions
from ...dialects.compute.expressions import Expr, Load, Reduce, apply, attr_literal
from ...dialects.compute.stage import Stage
from ...dialects.functions import Function, names_attr
from ...runtime.program import Program
from ...support import sizes
from ...support.dtypes import DType, TensorSpec
from ...support.errors import InputError
from ...support.sizes import Variable
from ...support.sizes.axes import Axis
from ...support.sizes.facts import equal
from ..calls.call_graph import CallGraph
from ..rewriting import fresh_names, ops_in
from .lowering.tensorize import TileCall

_SIZES = (7, 1, 70, *range(2, 4096))
_SIZE_TRIALS = 3
_SCALES = (1e-6, 1e-2, 1, 30, 1e4)
_MAX_LITERAL = 1e19
"""Products of larger ones overflow, and where they do depends on the order of a sum."""
_ULPS = 128
"""The tolerance, in ulps of the largest result. It allows for sums in another order."""
_ROUNDS = 4
"""How often each kind of input is tried on a tile too small to hold many numbers at once."""
_SMALL_TILE = 1 << 16


def require_equivalent(
    call: TileCall, calls: CallGraph, build: Callable[[ModuleOp], Program]
) -> None:
    """Raises a `ScheduleError` if the two differ on some input. Code that calls C is trusted."""
    reached = calls.reached([call.callee])
    if any(isinstance(function, loop.ExternOp) for function in reached):
        return
    constants = (op.value for each in reached for op in ops_in(each, arith.ConstantOp))
    literals = [attr_literal(value).value for value in constants]
    literals = [x for x in literals if abs(x) < _MAX_LITERAL]
    for values in itertools.islice(_sizes(call), _SIZE_TRIALS):
        specs = _specs(call, values)
        program = build(_side_by_side(call, reached, specs, values))
        scales = dict[str, float]()
        trials = [(x, *_run(call, program, x, arrays)) for x, arrays in _inputs(specs, literals)]
        for kind, _, expected in trials:  # one result may be small only because its terms cancel
            scales[kind] = max(scales.get(kind, 0), _largest(expected))
        for kind, actual, expected in trials:
            if len(wrong := np.argwhere(~_agree(actual, expected, scales[kind]))):
                at = tuple(wrong[0].tolist())
                verb = "combine its terms into" if call.nest.reduction else "write its values to"
                raise call.refusal(
                    f"the function does not {verb} its last parameter as the tile does: on {kind}, "
                    f"element {list(at)} is {actual[at]}, and not {expected[at]}"
                )


def _run(
    call: TileCall, program: Program, kind: str, arrays: Sequence[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The function's results, and the tile's."""
    try:
        program(*arrays, actual := arrays[-1].copy())
    except InputError as error:
        raise call.refusal(f"on {kind}, the function fails: {error}") from None
    return actual, arrays[-1]


def _sizes(call: TileCall) -> Iterator[dict[Variable, int]]:
    """Values that the tile's symbolic sizes may have."""
    facts, names = call.facts, sorted(sizes.variables(*(each.extent for each in call.loops)))
    for size in _SIZES if names else _SIZES[:1]:
        values = {x: (size + n) * facts.multiple(sizes.variable(x)) for n, x in enumerate(names)}
        rules = [
            *(equal(sizes.variable(name), value) for name, value in values.items()),
            *(
                rule.condition.substitute(call.bindings).substitute(values)
                for rule in call.callee.requirements.data
            ),
        ]
        if not any(map(facts.refutes, rules)):
            yield values


def _specs(call: TileCall, values: Mapping[Variable, int]) -> list[TensorSpec]:
    """The type of each argument, with the function's dtypes, since the tile's have no sign."""
    return [
        loop.buffer_of(parameter).spec.dtype[
            tuple(sizes.value_at(each.extent, values) for each in call.dimensions(view))
        ]
        for view, parameter in zip(call.views, call.callee.block.args, strict=True)
    ]


def _side_by_side(
    call: TileCall,
    reached: Sequence[Function],
    specs: Sequence[TensorSpec],
    values: Mapping[Variable, int],
) -> ModuleOp:
    """A program of the tile's inputs, which writes its results and then the function's."""
    block = Block(arg_types=[loop.BufferType(loop.Buffer.dense(x)) for x in (*specs, specs[-1])])
    *inputs, expected, actual = block.args
    axes = {x.variable: Axis(x.variable, sizes.value_at(x.extent, values)) for x in call.loops}
    elements = {
        view: Load(view.dtype, buffer, tuple(each.index for each in call.dimensions(view)))
        for view, buffer in zip(call.views, (*inputs, expected), strict=True)
    }
    body: Expr = expressions.map_loads(call.body, elements.__getitem__)
    if reduction := call.nest.reduction:
        steps = tuple(axes[each.variable] for each in call.loops if each.reduces)
        body = Reduce(body.dtype, reduction.combiner, steps, body) if steps else body
        body = apply(reduction.combiner, elements[call.views[-1]], body)
    results = tuple(axes[each.variable] for each in call.dimensions(call.views[-1]))
    stage = Stage(specs[-1].dtype, results, body)
    block.add_op(loop.GroupOp.of(Block([loop.ComputeOp.of(stage, expected)])))

    callee = call.callee
    bindings = {name: sizes.substitute(size, values) for name, size in call.bindings.items()}
    name, symbols, types = callee.sym_name.data, callee.symbols.data, callee.parameter_types
    block.add_ops(loop.call_ops(name, symbols, types, (), bindings, [*inputs, actual]))

    module = ModuleOp([function.clone() for function in reached])
    for group in ops_in(module, loop.GroupOp):
        group.schedule = None  # it may be for another machine
    names = [f"x{n}" for n in range(len(block.args))]
    marks = {"inputs": names, "outputs": (), "written": names[-2:]}
    properties = {key: names_attr(each) for key, each in marks.items()}
    entry = loop.FuncOp.of(next(fresh_names(module, "test")), (), block, (), **properties)
    module.body.block.add_op(entry)
    return module


def _inputs(
    specs: Sequence[TensorSpec], literals: Sequence[float]
) -> Iterator[tuple[str, list[np.ndarray]]]:
    """Seeded arrays of each kind that could tell two functions apart, with the kind's name."""
    random = np.random.default_rng(0)

    def spread(scale: float, dtype: DType, shape: tuple[int, ...]) -> np.ndarray:
        if dtype.kind == "f":
            return random.standard_normal(shape) * scale
        return random.integers(-(2**63), 2**63, shape) >> random.integers(0, 64, shape)

    def among(odd: float, dtype: DType, shape: tuple[int, ...]) -> np.ndarray:
        """Random numbers with one `odd` value, since more could hide all else in the sums."""
        array = np.asarray(spread(1, dtype, shape))
        if array.size:
            array.flat[random.integers(array.size)] = np.array(odd).astype(array.dtype)
        return array

    kinds: dict[str, Callable[[DType, tuple[int, ...]], np.ndarray]] = {
        "whole numbers": lambda _, shape: random.integers(-9, 10, shape),
        "halves": lambda _, shape: random.integers(-9, 10, shape) / 2,
        **{f"numbers of about {x:g}": partial(spread, x) for x in _SCALES},
        **{f"the value {x}": partial(among, x) for x in (0, np.nan, np.inf, -np.inf, *literals)},
    }
    shapes = [tuple(sizes.value_at(size, {}) for size in spec.shape) for spec in specs]
    is_small = sum(map(math.prod, shapes)) <= _SMALL_TILE
    for kind, draw in [*kinds.items()] * (_ROUNDS if is_small else 1):
        with np.errstate(all="ignore"):
            pairs = zip(specs, shapes, strict=True)
            arrays = [np.array(draw(x.dtype, shape)).astype(x.dtype.numpy) for x, shape in pairs]
        yield kind, arrays


def _largest(array: np.ndarray) -> float:
    magnitudes = np.abs(array.astype(np.float64))
    return float(magnitudes[np.isfinite(magnitudes)].max(initial=0))


def _agree(actual: np.ndarray, expected: np.ndarray, scale: float) -> np.ndarray:
    if expected.dtype.kind in "biu":
        return np.asarray(actual == expected)
    ulps = 2 if expected.itemsize == 2 else _ULPS  # a 16-bit float is rounded only at the end
    bound = ulps * float(np.spacing(np.ones((), expected.dtype))) * scale
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    return np.asarray(np.isclose(actual, expected, 0, bound, equal_nan=True))
