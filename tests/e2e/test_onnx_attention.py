"""ONNX Runtime's attention operators, beside ONNX Runtime itself. `make attention` runs all."""

import os

import numpy as np
import pytest
from graphs import random_array
from onnx import TensorProto, helper
from onnx_models import Net

import lamina as lm
from lamina.runtime.program import signature_of

MS = "com.microsoft."
slow = pytest.mark.skipif(not os.environ.get("LAMINA_EVERY_ATTENTION"), reason="in make attention")
PASTS = "past_key", "past_value"


def floats(*shape):
    return random_array(shape, np.float32, seed=sum(shape)) / 2


def padding(*lengths, total):
    return np.int32(np.arange(total) < np.array(lengths)[:, None])


def rotary_caches(pairs):
    angles = np.outer(np.arange(200), 100.0 ** -np.linspace(0, 1, pairs)).astype(np.float32)
    return np.cos(angles), np.sin(angles)


def test_rotary_embedding():
    net, kind = Net(), MS + "RotaryEmbedding"
    x, positions = net.input("x", ["B", "S", 48]), net.input("positions", ["B", "T"], np.int64)
    first, heads = net.input("first", [1], np.int64), net.input("heads", ["B", 2, "S", 16])
    net.output(kind, x, positions, *rotary_caches(8))
    net.output(
        kind, x, first, *rotary_caches(4), interleaved=1, num_heads=3, rotary_embedding_dim=8
    )
    net.output(kind, heads, positions, *rotary_caches(8), interleaved=1)
    program = net.check({"B": 2, "S": 3, "positions": [[4, 0, 199], [1, 2, 3]], "first": [7]})
    for position in (200, -1):
        with pytest.raises(lm.InputError, match="a position is outside the rotary caches"):
            program(**net.feed(B=1, S=1, positions=[[position]], first=[0]))
    with pytest.raises(lm.InputError, match="position_ids must be"):
        program(**net.feed(B=1, S=3, positions=[[2]], first=[0]))


@pytest.mark.parametrize("unidirectional", [pytest.param(0, marks=slow), 1])
def test_attention_with_each_kind_of_mask(unidirectional):
    net, options = Net(), {"num_heads": 2, "unidirectional": unidirectional}
    x, weights = net.input("x", [2, 5, 8]), (floats(8, 24), floats(24))
    pairs = np.int32(floats(2, 5, 5) > 0)
    masks = np.int32([5, 2]), np.int32([4, 5, 1, 0]), padding(3, 0, total=5), pairs
    for mask in masks:
        mask = net.input(f"mask{len(net.inputs)}", mask.shape, np.int32)
        net.output(MS + "Attention", x, *weights, mask, mask_filter_value=-3.0, **options)
    net.check({f"mask{n + 1}": mask for n, mask in enumerate(masks)})


@slow
def test_attention_with_a_past_a_bias_and_wider_values():
    net, kind = Net(), MS + "Attention"
    x, past = net.input("x", ["B", "S", 8]), net.input("past", [2, "B", 2, "P", 4])
    mask, weights = net.input("mask", ["B", "T"], np.int32), (floats(8, 24), floats(24))
    net.output(kind, x, *weights, mask, past, num_heads=2, unidirectional=1, outputs=2)
    bias, wider = net.input("bias", [1, 2, "S", "S"]), (floats(8, 28), floats(28))
    net.output(
        kind, x, *wider, None, None, bias, num_heads=2, qkv_hidden_sizes=[8, 8, 12], scale=0.3
    )
    net.check(
        {"B": 2, "S": 70, "P": 3, "mask": padding(73, 40, total=73)},
        {"B": 1, "S": 1, "P": 20, "mask": padding(21, total=21)},
    )


def test_quantized_attention():
    net, generator = Net(), np.random.default_rng(0)
    x, mask = net.input("x", [2, 5, 8], np.uint8), net.input("mask", [2, 5], np.int32)
    weight, zero = generator.integers(-60, 60, (8, 24), np.int8), np.uint8(120)
    for scale, shift in ((0.01, np.int8(3)), (abs(floats(24)) / 50, np.zeros(24, np.int8))):
        operands = x, weight, floats(24), 0.01, scale, mask, zero, shift
        net.output(MS + "QAttention", *operands, num_heads=2)
    net.check({"mask": padding(5, 3, total=5), "x": generator.integers(0, 256, (2, 5, 8))})


@slow
def test_multi_head_attention():
    net, kind = Net(), MS + "MultiHeadAttention"
    query, key = net.input("query", [2, "S", 8]), net.input("key", [2, "L", 8])
    value, ends = net.input("value", [2, "L", 12]), net.input("ends", [2], np.int32)
    net.output(kind, query, key, value, floats(28), ends, num_heads=2)
    heads = [net.input(name, [2, 2, "P", 4]) for name in ("keys", "values")]
    net.output(kind, query, *heads, floats(24), num_heads=2, scale=0.2)
    mask, bias = net.input("mask", [2, "T"], np.int32), net.input("bias", [2, 1, "S", "T"])
    operands = query, query, query, floats(24), mask, bias, *heads
    net.output(kind, *operands, num_heads=2, unidirectional=1, outputs=3)
    net.check(
        {"S": 4, "L": 7, "P": 3, "T": 7, "ends": [7, 2], "mask": padding(7, 5, total=7)},
        {"S": 1, "L": 3, "P": 2, "T": 3, "ends": [1, 3], "mask": padding(3, 2, total=3)},
    )


def test_multi_head_attention_on_packed_heads():
    """ONNX Runtime has these forms only for GPUs, so it gets the same numbers unpacked."""
    packed, plain, kind = Net(), Net(), MS + "MultiHeadAttention"
    x = floats(2, 5, 2, 3, 4)
    parts = {name: x[:, :, :, n].reshape(2, 5, 8) for n, name in enumerate("qkv")}
    plain.output(kind, *(plain.input(name, [2, 5, 8]) for name in parts), num_heads=2)
    packed.output(kind, packed.input("x", x.shape), num_heads=2)
    packed.output(
        kind, packed.input("q", [2, 5, 8]), packed.input("kv", (2, 5, 2, 2, 4)), num_heads=2
    )
    for result in packed.run(x=x, q=parts["q"], kv=x[:, :, :, 1:]):
        np.testing.assert_allclose(result, plain.expected(parts)[0], atol=1e-6)


def grouped(packed=False, extras=(), dtype=np.float32, has_past=True, size=16, **attributes):
    """Six heads on two key heads. `extras` are, or make, the inputs after the total length."""
    net = Net()
    heads = {"qkv": 10} if packed else {"q": 6, "k": 2, "v": 2}
    new = [net.input(name, ["B", "S", n * size], dtype) for name, n in heads.items()]
    pasts = [net.input(x, ["B", 2, "P", size], dtype) if has_past else None for x in PASTS]
    lengths = net.input("lasts", ["B"], np.int32), net.input("total", [], np.int32)
    operands = *[*new, None, None][:3], *pasts, *lengths
    extras = extras(net) if callable(extras) else extras
    attributes |= {"num_heads": 6, "kv_num_heads": 2}
    net.output(MS + "GroupQueryAttention", *operands, *extras, outputs=3, **attributes)
    return net


def step(new, past, *lengths):
    total = max(lengths)
    return {"B": len(lengths), "S": new, "P": past, "T": total, "total": total} | {
        "lasts": np.array(lengths) - 1
    }


STEPS = (
    step(70, 0, 70),  # a prompt
    step(1, 150, 151),  # the next token
    step(37, 20, 57),  # a later prompt
    step(9, 0, 9, 4, 1),  # a padded batch of prompts
    step(1, 9, 10, 5, 2),  # and their next tokens
    step(1, 30, 12, 8),  # caches with spare rows
)


def test_group_query_attention():
    net = grouped(packed=True, extras=rotary_caches(8), do_rotary=1)
    program = net.check(*STEPS)
    for lengths in ({"lasts": [4]}, {"lasts": [-1]}, {"lasts": [8], "total": 9}):
        with pytest.raises(lm.InputError, match="a row's length does not fit"):
            program(**net.feed(**step(1, 3, 4) | lengths))
    for later in (step(3, 5, 8, 6), step(4, 3, 7) | {"lasts": [1]}):
        with pytest.raises(lm.InputError, match="only the first prompt may have padding"):
            program(**net.feed(**later))
    feed = net.feed(**step(3, 5, 8, 8))  # ONNX Runtime takes later prompts one row at a time
    for row, result in enumerate(program(**feed)[0]):
        alone = {name: x[row : row + 1] if x.ndim else x for name, x in feed.items()}
        np.testing.assert_allclose(result, net.expected(alone)[0][0], atol=1e-5)


@slow
def test_group_query_attention_in_a_window():
    options = {"do_rotary": 1, "rotary_interleaved": 1, "smooth_softmax": 1, "scale": 0.4}
    grouped(extras=rotary_caches(8), local_window_size=6, softcap=1.5, **options).check(*STEPS)


@slow
def test_group_query_attention_with_positions_a_bias_and_sinks():
    def extras(net):
        positions, bias = net.input("at", ["B", "S"], np.int64), net.input("bias", [1, 6, "S", "T"])
        return *rotary_caches(8), positions, bias, floats(6)

    grouped(extras=extras, do_rotary=1, softcap=2.0, local_window_size=5).check(
        step(3, 0, 3) | {"at": [[9, 2, 30]]},
        step(3, 0, 3, 2) | {"at": [[9, 2, 30], [5, 1, 7]]},
        step(3, 4, 7) | {"at": [[9, 2, 30]]},
        step(1, 9, 10, 5) | {"at": [[3], [50]]},
    )


@slow
@pytest.mark.parametrize("window", [0, 1])
def test_group_query_attention_with_no_past_that_turns_half_of_each_head(window):
    options = {"has_past": False, "size": 32, "do_rotary": 1, "local_window_size": window}
    grouped(extras=rotary_caches(8), **options).check(step(5, 0, 5, 5))


def test_a_padded_batch_in_a_session_with_caches_of_float16():
    def extras(net):
        mask = net.input("mask", ["B", "T"], np.int32)
        del net.inputs["total"]
        net.nodes.append(helper.make_node("Shape", [mask], ["length"], start=1))
        net.nodes.append(helper.make_node("Cast", ["length"], ["total"], to=TensorProto.INT32))
        return [*map(np.float16, rotary_caches(8))]

    net = grouped(packed=True, extras=extras, dtype=np.float16, do_rotary=1)
    program = lm.compile(net.model(), state=dict(zip(PASTS, net.outputs[1:], strict=True)))
    assert all(pair.in_place for pair in signature_of(program).state.pairs)
    session, pasts = program.session(), dict.fromkeys(PASTS, np.zeros((2, 2, 0, 16)))
    for case in (step(9, 0, 9, 4), step(1, 9, 10, 5), step(1, 10, 11, 6)):
        feed = net.feed(**case, **pasts)
        expected, *presents = net.expected(feed)
        result = session(**{name: x for name, x in feed.items() if name not in PASTS})
        np.testing.assert_allclose(result, expected, atol=2**-8)
        pasts = dict(zip(PASTS, presents, strict=True))
        for name, present in pasts.items():
            np.testing.assert_allclose(session.state[name], present, atol=2**-8)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sliding_window_cache": 1}, "sliding_window_cache=1 is not supported"),
        ({"extras": [*[None] * 7, floats(16), floats(16)]}, "'q_norm_weight' of GroupQuery"),
        ({"do_rotary": 1}, "missing its input 7"),
        ({"do_rotary": 1, "extras": rotary_caches(9)}, "cannot find 9 pairs"),
    ],
)
def test_what_is_left_out_is_refused(options, message):
    with pytest.raises(lm.CompileError, match=message):
        lm.compile(grouped(**options).model())
