"""The named ops, such as `linalg.matmul`. Each is a row that gives its maps and its body."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from xdsl.dialects.builtin import AffineMapAttr, ArrayAttr, DenseIntElementsAttr
from xdsl.ir import Attribute, Region, SSAValue
from xdsl.ir.affine import AffineExpr, AffineMap
from xdsl.irdl import irdl_attr_definition, irdl_op_definition, opt_prop_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from .bodies import ARITIES, Body
from .structured import (
    SEGMENTS,
    KeywordAttr,
    StructuredOp,
    YieldOp,
    element_block,
    parse_operands,
    parse_result_types,
    projection,
    rank_of,
    segments,
)


@irdl_attr_definition
class TypeFunctionAttr(KeywordAttr):
    """`#linalg.type_fn<cast_unsigned>`: how an op converts its inputs to its output's type."""

    name = "linalg.type_fn"


@irdl_attr_definition
class ElementwiseKindAttr(KeywordAttr):
    """`#linalg.elementwise_kind<add>`: the function that a `linalg.elementwise` applies."""

    name = "linalg.elementwise_kind"


@dataclass(frozen=True)
class Definition:
    """What a named op means."""

    inputs: int
    element: Callable[..., SSAValue]
    """From a `Body` and each operand's element, the output's new element."""
    subscripts: str | None = None
    """A letter for each axis of each operand, with the output last. None means elementwise.

    A capital is a position in a window. Where an input has it in parentheses, the window slides:
    `(H)` is `h * stride + H * dilation`.
    """
    is_unsigned: bool = False


def _product(body: Body, a: SSAValue, b: SSAValue, *rest: SSAValue) -> SSAValue:
    """A quantized op also has a zero point for each factor."""
    *zeros, total = rest
    factors = [body.cast(a), body.cast(b)]
    for n, zero in enumerate(zeros):
        factors[n] = body.call("sub", factors[n], body.cast(zero))
    return body.call("add", total, body.call("mul", *factors))


def _contraction(subscripts: str | None) -> Definition:
    return Definition(subscripts.count(",") if subscripts else 2, _product, subscripts)


def _elementwise(function: str) -> Definition:
    return Definition(ARITIES[function], lambda body, *x: body.call(function, *x[:-1]))


def _in_window(layout: str, form: str = "{}") -> str:
    return re.sub("[dhw]", lambda letter: form.format(letter[0].upper()), layout)


def _convolution(name: str) -> Definition:
    """Its name spells the layouts of its image and its filter."""
    rank, *layouts = name.removesuffix("_q").partition("conv_")[2].split("_")
    image, filter = layouts or ["dhw"[-int(rank[0]) :]] * 2
    result = image + "m" * ("m" in filter) if "depthwise" in name else image.replace("c", "f")
    zeros = ",," if name.endswith("_q") else ""
    return _contraction(f"{_in_window(image, '({})')},{_in_window(filter)},{zeros}{result}")


def _pooling(name: str) -> Definition:
    """Its second input only gives the window's shape."""
    _, image, kind = name.split("_", 2)
    function = {"sum": "add", "max": "max_signed", "min": "min_signed"}.get(kind, kind)
    return Definition(
        2,
        lambda body, x, _, total: body.call(function, total, body.cast(x)),
        f"{_in_window(image, '({})')},{_in_window(re.sub('[nc]', '', image))},{image}",
        is_unsigned=kind.endswith("unsigned"),
    )


_CONTRACTIONS = {
    "dot": "k,k,",
    "matvec": "mk,k,m",
    "vecmat": "k,kn,n",
    "matmul": "mk,kn,mn",
    "batch_matvec": "bmk,bk,bm",
    "batch_vecmat": "bk,bkn,bn",
    "batch_matmul": "bmk,bkn,bmn",
    "batch_reduce_matmul": "bmk,bkn,mn",
    "quantized_matmul": "mk,kn,,,mn",
    "quantized_batch_matmul": "bmk,bkn,,,bmn",
    "mmt4d": "mkxz,nkyz,mnxy",
    "batch_mmt4d": "bmkxz,bnkyz,bmnxy",
    "contract": None,
}
_CONVOLUTIONS = """
    conv_1d conv_1d_ncw_fcw conv_1d_nwc_wcf conv_2d conv_2d_nchw_fchw conv_2d_nchw_fchw_q
    conv_2d_ngchw_fgchw conv_2d_ngchw_gfchw conv_2d_ngchw_gfchw_q conv_2d_nhwc_fhwc
    conv_2d_nhwc_fhwc_q conv_2d_nhwc_hwcf conv_2d_nhwc_hwcf_q conv_2d_nhwgc_gfhwc
    conv_2d_nhwgc_gfhwc_q conv_3d conv_3d_ncdhw_fcdhw conv_3d_ndhwc_dhwcf conv_3d_ndhwc_dhwcf_q
    depthwise_conv_1d_ncw_cw depthwise_conv_1d_nwc_wc depthwise_conv_1d_nwc_wcm
    depthwise_conv_2d_nchw_chw depthwise_conv_2d_nhwc_hwc depthwise_conv_2d_nhwc_hwc_q
    depthwise_conv_2d_nhwc_hwcm depthwise_conv_2d_nhwc_hwcm_q depthwise_conv_3d_ncdhw_cdhw
    depthwise_conv_3d_ndhwc_dhwc depthwise_conv_3d_ndhwc_dhwcm
""".split()
_POOLINGS = """
    pooling_ncw_max pooling_ncw_sum pooling_nwc_max pooling_nwc_max_unsigned pooling_nwc_min
    pooling_nwc_min_unsigned pooling_nwc_sum pooling_nchw_max pooling_nchw_sum pooling_nhwc_max
    pooling_nhwc_max_unsigned pooling_nhwc_min pooling_nhwc_min_unsigned pooling_nhwc_sum
    pooling_ndhwc_max pooling_ndhwc_min pooling_ndhwc_sum
""".split()

DEFINITIONS: Mapping[str, Definition] = {
    **{name: _contraction(subscripts) for name, subscripts in _CONTRACTIONS.items()},
    **{name: _convolution(name) for name in _CONVOLUTIONS},
    **{name: _pooling(name) for name in _POOLINGS},
    **{
        name.removesuffix("_signed"): _elementwise(name)
        for name in ARITIES
        if name not in ("max_unsigned", "min_unsigned")
    },
    **dict.fromkeys(("copy", "fill"), Definition(1, lambda body, x, _: body.cast(x))),
}


def _definition(name: str, named: Mapping[str, Attribute]) -> Definition:
    if name != "linalg.elementwise":
        return DEFINITIONS[name.removeprefix("linalg.")]
    if not isinstance(kind := named.get("kind"), ElementwiseKindAttr) or kind.data not in ARITIES:
        raise VerifyException(f"its kind must be one of {', '.join(ARITIES)}")
    return _elementwise(kind.data)


class NamedOp(StructuredOp):
    """`linalg.NAME {strides = ...} ins(...) outs(...) -> type`: the name implies the body."""

    kind = opt_prop_def(ElementwiseKindAttr)
    indexing_maps = opt_prop_def(ArrayAttr[AffineMapAttr])
    cast = opt_prop_def(TypeFunctionAttr)
    strides = opt_prop_def(DenseIntElementsAttr)
    dilations = opt_prop_def(DenseIntElementsAttr)

    _WITH_KEYWORDS: ClassVar[tuple[str, ...]] = ("kind", "indexing_maps")

    @property
    def maps(self) -> Sequence[AffineMap]:
        if self.indexing_maps is not None:
            return [each.data for each in self.indexing_maps]
        if (subscripts := _definition(self.name, self.properties).subscripts) is None:
            loops = rank_of(self.operands[-1])
            return [projection(loops, range(loops if rank_of(x) else 0)) for x in self.operands]
        operands = [re.findall(r"\(.\)|.", each) for each in subscripts.split(",")]
        letters = list(dict.fromkeys(re.findall(r"\w", "".join(operands[-1]) + subscripts)))
        index = {letter: AffineExpr.dimension(n) for n, letter in enumerate(letters)}
        windows = [axis for axis in operands[0] if axis[1:]]
        steps = (self._steps(x, len(windows)) for x in (self.strides, self.dilations))
        for axis, stride, dilation in zip(windows, *steps, strict=True):
            index[axis] = index[axis[1].lower()] * stride + index[axis[1]] * dilation
        return [AffineMap(len(letters), 0, tuple(index[x] for x in each)) for each in operands]

    @staticmethod
    def _steps(attr: Any, count: int) -> Sequence[int]:
        steps = [1] * count if attr is None else attr.get_values()
        if len(steps) != count:
            raise VerifyException(f"its strides and dilations must have {count} numbers each")
        return steps

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        start, named = parser.pos, dict[str, Attribute]()
        while keyword := parser.parse_optional_keyword_in(cls._WITH_KEYWORDS):
            parser.parse_punctuation("=")
            named[keyword] = parser.parse_attribute()
        named |= parser.parse_optional_properties_dict() | parser.parse_optional_attr_dict()
        inputs, outputs = parse_operands(parser)
        named |= parser.parse_optional_attr_dict() | segments(inputs, outputs)
        parse_result_types(parser, outputs)
        definition = _definition(cls.name, named)
        if (len(inputs), len(outputs)) != (definition.inputs, 1):
            parser.raise_error(f"{cls.name} takes {definition.inputs} inputs and 1 output", start)
        is_unsigned = definition.is_unsigned or named.get("cast") == TypeFunctionAttr(
            "cast_unsigned"
        )
        block = element_block((*inputs, *outputs))
        block.add_op(YieldOp(definition.element(Body(block, is_unsigned=is_unsigned), *block.args)))
        return cls.of(inputs, outputs, Region(block), named)

    def print(self, printer: Printer) -> None:
        for keyword in self._WITH_KEYWORDS:
            if keyword in self.properties:
                printer.print_string(f" {keyword} = ")
                printer.print_attribute(self.properties[keyword])
        hidden = (SEGMENTS, *self._WITH_KEYWORDS)
        printer.print_op_attributes(self.properties | self.attributes, reserved_attr_names=hidden)
        self.print_operands(printer)
        self.print_result_types(printer)


def _named_op(name: str) -> type[NamedOp]:
    body = {"name": f"linalg.{name}", "__doc__": NamedOp.__doc__, "__module__": __name__}
    return irdl_op_definition(type(f"{name.title().replace('_', '')}Op", (NamedOp,), body))


NAMED_OPS = tuple(map(_named_op, (*DEFINITIONS, "elementwise")))
