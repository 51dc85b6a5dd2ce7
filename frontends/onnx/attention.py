"""Converters for the attention operators, which are mostly ONNX Runtime's own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from ... import ops
from ...lang.tensor import Tensor
from ...lang.tracer import known_facts, require
from ...ops.arguments import require_shape
from ...ops.caches import DecoderStep, in_range
from ...ops.precision import as_dtype
from ...ops.scaled import Quantized, ScaledSums, unless_zero
from ...ops.shapes import require_equal
from ...support.dtypes import DType
from ...support.errors import CompileError
from ...support.sizes import Size
from ...support.sizes.facts import equal
from .functions import convert_function
from .node import MICROSOFT, Node, Table

table = Table()


def _refuse(node: Node, inputs: Mapping[int, str], **defaults: object) -> None:
    """Refuses these inputs, and these attributes unless they have their default values."""
    for position, name in inputs.items():
        if node.optional(position) is not None:
            raise CompileError(f"the input {name!r} of {node.kind} is not supported")
    for name, default in defaults.items():
        if (value := node.attribute(name, default)) != default:
            raise CompileError(f"{node.kind} with {name}={value!r} is not supported")


def _heads(x: Tensor, count: Size) -> Tensor:
    """From `[batch, length, heads * size]` to `[batch, heads, length, size]`."""
    require_shape("a tensor of heads", x, "batch", "length", "heads * size")
    if isinstance(count, int) and count < 1:
        raise CompileError(f"there cannot be {count} heads")
    return ops.swapaxes(x.reshape((*x.shape[:2], count, x.shape[2] // count)), 1, 2)


def _in_heads(x: Tensor, count: Size) -> Tensor:
    """`_heads`, for an input that may have that form already."""
    return x if x.ndim == 4 else _heads(x, count)


def _joined(x: Tensor) -> Tensor:
    """The inverse of `_heads`."""
    batch, heads, length, size = x.shape
    return ops.swapaxes(x, 1, 2).reshape((batch, length, heads * size))


def _angles(cos: Tensor, sin: Tensor, positions: Tensor) -> list[Tensor]:
    """The rows of two tables at `[batch, length]` positions, in a shape that suits all heads."""
    for each in (cos, sin):
        require_shape("a rotary cache", each, "positions", "pairs")
    positions = in_range(positions, 0, cos.shape[0] - 1, "a position is outside the rotary caches")
    return [ops.take(each, positions, 0)[:, None] for each in (cos, sin)]


@table.converts(MICROSOFT + "RotaryEmbedding")
def rotary_embedding(node: Node) -> Tensor:
    _refuse(node, {}, is_packed_batching=0, scale=1.0)
    x, positions, width = node[0], node[1], node.attribute("rotary_embedding_dim", 0)
    count = node.attribute("num_heads", 0) or x.shape[-1] // (width or 2 * node[2].shape[-1])
    heads = _in_heads(x, count)
    if positions.ndim < 2:  # it is that of the first token
        positions = positions.reshape((1, 1)) + ops.arange(heads.shape[2])
    require_shape("position_ids", positions, "batch", heads.shape[2])
    angles = node.scope.once(_angles, node.as_declared(2), node.as_declared(3), positions)
    cos, sin = (each[..., : width // 2] if width else each for each in angles)
    result = ops.rotary_embedding(heads, cos, sin, bool(node.attribute("interleaved", 0)))
    return result if x.ndim == 4 else _joined(result)


def _visible_keys(mask: Tensor, batch: Size, length: Size, total: Size) -> Tensor:
    """Which keys each query sees, as bools that broadcast to `[batch, heads, length, total]`.

    A mask is 1 for each key that counts. Or it is a vector of where each row's keys end, which may
    be followed by one of where they start.
    """
    if mask.ndim == 1:
        keys, count = ops.arange(total), mask.shape[0]
        reason = f"a mask of positions needs 1 or 2 for each of the {batch} rows, and is {mask}"
        require(equal((count - batch) * (count - 2 * batch), 0), reason)
        ends = ops.narrow(mask, 0, 0, batch)
        starts = ops.narrow(ops.pad(mask, [(0, batch)]), 0, batch, batch)
        return ((keys >= starts[:, None]) & (keys < ends[:, None]))[:, None, None]
    if mask.ndim == 2 and mask.shape[1] == 1 and total != 1:
        return ops.ones((), DType.bool)  # it stands for no mask
    if mask.ndim == 2:
        require_shape("the mask", mask, batch, total)
        return (mask > 0)[:, None, None]
    require_shape("the mask", mask, batch, length, total)
    return (mask > 0)[:, None]


def _appended(past: Tensor, new: Tensor, axis: int) -> Tensor:
    """A longer cache. One of 16-bit floats stays so, since widening it would copy all of it."""
    return ops.concatenate([past, as_dtype(new, past.dtype)], axis)


def _attend(
    node: Node,
    query: Tensor,
    cached: Sequence[Tensor],
    earlier: Size,
    mask: Tensor | None,
    bias: Tensor | None,
) -> Tensor:
    """What Attention and MultiHeadAttention share. `earlier` keys come from the past."""
    (batch, _, length, _), (key, value) = query.shape, cached
    penalty = node.attribute("mask_filter_value", -10000.0)
    if mask is not None:
        visible = _visible_keys(mask, batch, length, key.shape[2])
        penalties = ops.where(visible, *(query.dtype.numpy.type(x) for x in (0, penalty)))
        bias = penalties if bias is None else penalties + bias
    is_causal, scale = bool(node.attribute("unidirectional", 0)), node.attribute("scale", 0.0)
    if is_causal:
        reason = "unidirectional attention needs one query, or as many as there are new keys"
        require(equal((key.shape[2] - earlier - length) * (length - 1), 0), reason)
    return _joined(ops.attention(query, key, value, bias, is_causal, scale or None))


def _self_attention(
    node: Node,
    parts: Sequence[Tensor],
    past: Tensor | None,
    mask: Tensor | None,
    bias: Tensor | None = None,
) -> Sequence[Tensor]:
    """From the projected queries, keys and values. One tensor holds the past keys and values."""
    _refuse(node, {}, do_rotary=0, past_present_share_buffer=0)
    query, *cached = (_heads(x, node.attribute("num_heads")) for x in parts)
    if past is None and node.first_output_only:
        return [_attend(node, query, cached, 0, mask, bias)]
    present = ops.stack(cached)
    present = present if past is None else _appended(past, present, 3)
    earlier = present.shape[3] - query.shape[2]
    return _attend(node, query, (present[0], present[1]), earlier, mask, bias), present


def _thirds(x: Tensor, widths: Sequence[Size] | None = None) -> Sequence[Tensor]:
    """The parts for queries, keys and values, which lie side by side along the last axis."""
    first, second, third = widths or [x.shape[-1] // 3] * 3
    reason = f"{x} must hold queries, keys and values of the sizes {[first, second, third]}"
    require_equal(x.shape[-1], first + second + third, reason)
    places = (0, first), (first, second), (first + second, third)
    return [ops.narrow(x, -1, start, width) for start, width in places]


@table.converts(MICROSOFT + "Attention")
def attention(node: Node) -> Sequence[Tensor]:
    _refuse(node, {6: "past_sequence_length"})
    node.ignore("rotary_embedding_dim")  # it counts only with do_rotary
    projected = ops.matmul(node[0], node[1])
    projected = projected if (bias := node.optional(2)) is None else projected + bias
    parts = _thirds(projected, node.attribute("qkv_hidden_sizes", None))
    past = None if node.optional(4) is None else node.as_declared(4)
    return _self_attention(node, parts, past, node.optional(3), node.optional(5))


@table.converts(MICROSOFT + "QAttention")
def quantized_attention(node: Node) -> Sequence[Tensor]:
    x, weight = (Quantized(node[n], node[3 + n], unless_zero(node.optional(6 + n))) for n in (0, 1))
    projected = ScaledSums.of_matmul(x, weight).real() + node[2]
    return _self_attention(node, _thirds(projected), node.optional(8), node.optional(5))


@table.converts(MICROSOFT + "MultiHeadAttention")
def multi_head_attention(node: Node) -> Sequence[Tensor]:
    _refuse(node, {8: "past_sequence_length", 9: "cache_indirection"})
    count, query, key = node.attribute("num_heads"), node[0], node.optional(1)
    if key is None or key.ndim == 5:
        packed = query if key is None else key
        require_shape("packed heads", packed, "batch", "length", count, 2 + (key is None), "size")
        parts = [ops.swapaxes(packed[:, :, :, n], 1, 2) for n in range(2 + (key is None))]
        parts = parts if key is None else [_heads(query, count), *parts]
    else:
        parts = [_in_heads(x, count) for x in (query, key, node[2])]
    if (bias := node.optional(3)) is not None:
        # Keys and values that come as heads are those of an earlier step, with their bias in them.
        biased = 1 if key is not None and key.ndim == 4 else 3
        biases = _thirds(bias, [count * x.shape[3] for x in parts])
        for n in range(biased):
            parts[n] = parts[n] + biases[n].reshape((count, 1, -1))
    query, *cached = parts
    earlier: Size = 0
    if node.optional(6) is not None or node.optional(7) is not None:
        cached = [_appended(node.as_declared(6 + n), x, 2) for n, x in enumerate(cached)]
        earlier = node[6].shape[2]
    return _attend(node, query, cached, earlier, node.optional(4), node.optional(5)), *cached


@table.converts("Attention")
def standard_attention(node: Node) -> Sequence[Tensor]:
    """The usual forms are `ops.attention`. The standard's function body gives the others."""
    if not _is_usual(node):
        return convert_function(node)
    counts = [node.attribute(name, 0) for name in ("q_num_heads", "kv_num_heads", "kv_num_heads")]
    query, key, value = (_in_heads(node[n], count) for n, count in enumerate(counts))
    if node.optional(4) is not None or node.optional(5) is not None:
        key, value = (_appended(node.as_declared(n), x, 2) for n, x in ((4, key), (5, value)))
    is_causal, scale = bool(node.attribute("is_causal", 0)), node.attribute("scale", None)
    softcap = max(node.attribute("softcap", 0.0), 0) or None
    result = ops.attention(query, key, value, node.optional(3), is_causal, scale, softcap=softcap)
    return result if node[0].ndim == 4 else _joined(result), key, value


def _is_usual(node: Node) -> bool:
    """Whether the standard's Attention surely means what `ops.attention` does."""
    query, key, value, mask, past = node[0], node[1], node[2], node.optional(3), node.optional(4)
    options = {"is_causal", "scale", "softcap", "q_num_heads", "kv_num_heads"}
    if node.unread.keys() - options or node.optional(6) is not None or any(node.proto.output[3:]):
        return False
    dtypes = {x.dtype for x in node.operands if x is not None} - {DType.bool}
    if dtypes != {DType.f32} or {x.ndim for x in (query, key, value)} not in ({3}, {4}):
        return False
    pairs = [(query.shape[0], x.shape[0]) for x in (key, value)]
    if "is_causal" in node.unread and node.unread["is_causal"].i:
        pairs.append((query.shape[-2], key.shape[-2]))
    if mask is not None:  # one that is too short is padded
        total = key.shape[-2] + (0 if past is None else past.shape[2])
        pairs.append((mask.shape[-1] if mask.ndim else 0, total))
    has_fixed_heads = query.ndim == 3 or all(isinstance(x.shape[1], int) for x in (query, key))
    return has_fixed_heads and all(known_facts().proves(equal(*pair)) for pair in pairs)


@table.converts(MICROSOFT + "GroupQueryAttention")
def group_query_attention(node: Node) -> Sequence[Tensor]:
    unsupported = {12: "k_scale", 13: "v_scale", 14: "q_norm_weight", 15: "k_norm_weight"}
    _refuse(node, unsupported | {16: "query_seqlens"}, sliding_window_cache=0, qk_output=0)
    _refuse(node, {}, causal=1, k_quant_type="NONE", v_quant_type="NONE")
    heads, shared = node.attribute("num_heads"), node.attribute("kv_num_heads")
    if node.optional(1) is None:
        packed = _heads(node[0], heads + 2 * shared)
        query, key, value = ops.split(packed, [heads, heads + shared], 1)
    else:
        query, key, value = _heads(node[0], heads), _heads(node[1], shared), _heads(node[2], shared)
    batch, _, length, _ = query.shape
    for each in (key, value):
        require_shape("the new keys and values", each, batch, shared, length, "size")
    has_past = node.optional(3) is not None or node.optional(4) is not None
    pasts = [
        node.as_declared(3 + n) if has_past else x[:, :, :0] for n, x in enumerate((key, value))
    ]
    room = pasts[0].shape[2]
    # The layers share the step's sizes, so that their kernels are equal and compile once.
    step = node.scope.once(DecoderStep.of, node[5], node[6], batch, length, room)

    interleaved = bool(node.attribute("rotary_interleaved", 0))
    if node.attribute("do_rotary", 0):
        given = node.optional(9)
        positions = (
            step.positions if given is None else node.scope.once(step.given_positions, given)
        )
        cos, sin = node.scope.once(_angles, node.as_declared(7), node.as_declared(8), positions)
        query, key = (ops.rotary_embedding(x, cos, sin, interleaved) for x in (query, key))
    presents = [step.continued(*pair) for pair in zip(pasts, (key, value), strict=True)]

    first, mask = node.scope.once(step.visible_keys, node.attribute("local_window_size", -1))
    if (bias := node.optional(10)) is not None:
        mask = ops.where(mask, ops.narrow(bias, -1, first, step.total - first), -np.inf)
    is_smooth, sinks = node.attribute("smooth_softmax", 0) == 1, node.optional(11)
    keys, values = (ops.narrow(x, 2, first, step.total - first) for x in presents)
    result = ops.attention(
        query,
        keys,
        values,
        mask,
        is_causal=True,
        scale=node.attribute("scale", 0.0) or None,
        softcap=max(node.attribute("softcap", 0.0), 0) or None,
        sinks=ops.zeros((heads,), query.dtype) if is_smooth and sinks is None else sinks,
    )
    return _joined(result), *presents
