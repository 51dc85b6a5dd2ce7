"""A model's own functions: their attributes, their opsets, and their limits."""

import numpy as np
import pytest
from onnx_models import parsed

import lamina as lm

X = np.float32([[-2, 2], [0, 0]])


def with_functions(nodes, *functions, opset=21):
    header = f'<domain: "local", opset_import: ["": {opset}, "local": 1]>'
    bodies = "".join(f"\n{header} {function}" for function in functions)
    return parsed(f"(float[2, 2] x) => (float[2, 2] y) {{ {nodes} }} {bodies}")


LEAKY = "Leaky <slope: float = 0.5> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }"
PASSING = "Outer <{}> (a) => (b) {{ b = local.Leaky<slope: float = @steep>(a) }}"


@pytest.mark.parametrize(
    ("call", "outer", "expected"),
    [
        ("Leaky", "steep", -1),
        ("Leaky<slope = 2.0>", "steep", -4),
        ("Outer", "steep", -1),
        ("Outer", "steep: float = 3.0", -6),
        ("Outer<steep = 4.0>", "steep: float = 3.0", -8),
    ],
)
def test_an_attribute_comes_from_the_call_or_else_the_default(call, outer, expected):
    model = with_functions(f"y = local.{call}(x)", LEAKY, PASSING.format(outer))
    assert lm.compile(model)(X)[0].tolist() == [expected, 2]


def test_two_calls_bind_their_own_attributes():
    model = with_functions("t = local.Leaky<slope = 4.0>(x) y = local.Leaky(t)", LEAKY)
    assert lm.compile(model)(X)[0].tolist() == [-4, 2]


@pytest.mark.parametrize(("opset", "expected"), [(11, 0.25), (13, 0.5), (23, 0.5)])
def test_a_function_means_what_its_own_opset_says(opset, expected):
    function = "Even (a) => (b) { z = Sub(a, a) b = Softmax<axis = 0>(z) }"
    model = with_functions("y = local.Even(x)", function, opset=opset)
    assert lm.compile(model)(X).tolist() == [[expected] * 2] * 2


def test_an_input_that_a_call_leaves_out_is_left_out_inside():
    function = "Limit (a, low, high) => (b) { b = Clip(a, low, high) }"
    model = with_functions("one = Constant<value_float = 1.0>() y = local.Limit(x, one)", function)
    assert lm.compile(model)(X)[0].tolist() == [1, 2]


def test_a_subgraph_that_is_passed_sees_the_callers_values():
    function = """Run <g> (a) => (b) { x = Neg(a) c = Constant<value = bool {1}>()
        b = If<then_branch: graph = @g, else_branch: graph = @g>(c) }"""
    model = with_functions("y = local.Run<g = g () => (r) { r = Relu(x) }>(x)", function)
    assert lm.compile(model)(X)[0].tolist() == [0, 2]


def chain(length, calls):
    """Each function calls the next so many times, and the last is a Relu."""
    body = "t = local.F{0}(a) b = local.F{0}(t)" if calls == 2 else "b = local.F{0}(a)"
    links = (f"F{n} (a) => (b) {{ {body.format(n + 1)} }}" for n in range(length))
    return [*links, f"F{length} (a) => (b) {{ b = Relu(a) }}"]


def test_functions_nest_deeply():
    model = with_functions("y = local.F0(x)", *chain(63, 1))
    assert lm.compile(model)(X)[0].tolist() == [0, 2]


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        (["F0 (a) => (b) { b = local.F0(a) }"], "'F0' calls itself"),
        (["F0 (a) => (b) { b = local.Warp(a) }"], "local.Warp: 'Warp #0'"),
        (["F0 (a) => (b) { b = Concat(a) }"], "'F0 #0/Concat #0'.*missing its attribute"),
        (["F0 () => (b) { b = Constant<value_int = 1>() }"], "takes 0 inputs, and gets 1"),
        (chain(64, 1), "more than 64 deep"),
        (chain(40, 2), "over 1,000,000 nodes"),
    ],
)
def test_a_function_that_cannot_be_inlined(functions, message):
    with pytest.raises(lm.CompileError, match=message):
        lm.compile(with_functions("y = local.F0(x)", *functions))
