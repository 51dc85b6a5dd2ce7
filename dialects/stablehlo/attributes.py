"""StableHLO's attributes: the roles of an op's axes, and its choices among words."""

from __future__ import annotations

import re
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Generic, TypeVar, cast

from xdsl.dialects.builtin import DenseArrayBase, DenseIntOrFPElementsAttr, IntegerAttr
from xdsl.ir import Attribute, Data, SpacedOpaqueSyntaxAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from .. import syntax

T = TypeVar("T")
Axes = tuple[int, ...]

Integers = DenseArrayBase | DenseIntOrFPElementsAttr
"""`array<i64: 1, 2>`, or `dense<[1, 2]>` as in padding and in older files."""


def integers(attribute: Integers | None, default: Axes = ()) -> Axes:
    """The elements in row-major order, or `default` if the attribute is left out."""
    given = cast(Any, attribute)
    return default if given is None else tuple(map(int, given.get_values()))


def is_set(flag: IntegerAttr | None) -> bool:
    """Whether a boolean attribute is there, and true."""
    return flag is not None and flag.value.data != 0


def parse_integers(parser: AttrParser) -> Axes:
    """`[1, -2]`, or `[true, false]`."""
    return syntax.parse_list(parser, AttrParser.parse_integer)


class WordAttr(Data[str], SpacedOpaqueSyntaxAttribute):
    """One of a few `WORDS`, as in `#stablehlo<precision HIGH>`."""

    WORDS: ClassVar[tuple[str, ...]]

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> str:
        found = parser.parse_optional_keyword_in(cls.WORDS)
        return found or parser.raise_error(f"expected one of {', '.join(cls.WORDS)}")

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(self.data)

    def verify(self) -> None:
        if self.data not in self.WORDS:
            raise VerifyException(f"expected one of {', '.join(self.WORDS)}")


def word(attribute: WordAttr | None) -> str | None:
    """The word of an attribute that may be left out."""
    return None if attribute is None else attribute.data


@irdl_attr_definition
class DirectionAttr(WordAttr):
    """Which comparison `stablehlo.compare` makes."""

    name = "stablehlo.comparison_direction"
    WORDS: ClassVar = ("EQ", "NE", "GE", "GT", "LE", "LT")


@irdl_attr_definition
class ComparisonTypeAttr(WordAttr):
    """How a comparison reads its operands. `TOTALORDER` gives NaNs and each zero a place."""

    name = "stablehlo.comparison_type"
    WORDS: ClassVar = ("NOTYPE", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED")


@irdl_attr_definition
class PrecisionAttr(WordAttr):
    """How far a product may round its operands."""

    name = "stablehlo.precision"
    WORDS: ClassVar = ("DEFAULT", "HIGH", "HIGHEST")


@irdl_attr_definition
class TransposeAttr(WordAttr):
    """Whether a triangular solve takes its matrix as it is."""

    name = "stablehlo.transpose"
    WORDS: ClassVar = ("NO_TRANSPOSE", "TRANSPOSE", "ADJOINT")


@irdl_attr_definition
class GeneratorAttr(WordAttr):
    """The algorithm that makes random bits."""

    name = "stablehlo.rng_algorithm"
    WORDS: ClassVar = ("DEFAULT", "THREE_FRY", "PHILOX")


@irdl_attr_definition
class FftTypeAttr(WordAttr):
    """The direction of a Fourier transform, and whether one side is real."""

    name = "stablehlo.fft_type"
    WORDS: ClassVar = ("FFT", "IFFT", "RFFT", "IRFFT")


@irdl_attr_definition
class DotAlgorithmAttr(Data[str]):
    """The least precision that a product may have, as text. Lamina's is that of its result."""

    name = "stablehlo.dot_algorithm"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> str:
        return parse_text(parser, r"<[^<>]*>", "an algorithm")[0]

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(self.data)


def parse_text(parser: AttrParser, pattern: str, what: str) -> re.Match[str]:
    """Reads text that MLIR's tokens do not fit."""
    found = re.compile(pattern).match(parser.lexer.input.content, parser.pos)
    if found is None:
        parser.raise_error(f"expected {what}")
    syntax.resume_at(parser, found.end())
    return found


@dataclass(frozen=True)
class DotAxes:
    """The axes that a product's operands share, and those that it sums over."""

    lhs_batching_dimensions: Axes = ()
    rhs_batching_dimensions: Axes = ()
    lhs_contracting_dimensions: Axes = ()
    rhs_contracting_dimensions: Axes = ()


@dataclass(frozen=True)
class GatherAxes:
    """How a gather's indices give the starts of its windows, and where the windows' axes go."""

    offset_dims: Axes = ()
    collapsed_slice_dims: Axes = ()
    operand_batching_dims: Axes = ()
    start_indices_batching_dims: Axes = ()
    start_index_map: Axes = ()
    index_vector_dim: int = 0


@dataclass(frozen=True)
class ScatterAxes:
    """The same as `GatherAxes`, under a scatter's names."""

    update_window_dims: Axes = ()
    inserted_window_dims: Axes = ()
    input_batching_dims: Axes = ()
    scatter_indices_batching_dims: Axes = ()
    scatter_dims_to_operand_dims: Axes = ()
    index_vector_dim: int = 0


class _RecordAttr(Data[T], Generic[T]):
    """`<field = [0, 1], other = 2>`. A field that has its default is left out."""

    RECORD: ClassVar[type[Any]]

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> T:
        defaults = {field.name: field.default for field in fields(cls.RECORD)}

        def item() -> tuple[str, Any]:
            key = parser.parse_optional_keyword_in(defaults.keys())
            key = key or parser.raise_error(f"expected one of {', '.join(defaults)}")
            parser.parse_punctuation("=")
            return key, parse_integers(parser) if defaults[key] == () else parser.parse_integer()

        return cls.RECORD(**dict(parser.parse_comma_separated_list(parser.Delimiter.ANGLE, item)))

    def print_parameter(self, printer: Printer) -> None:
        given = ((key, value) for key, value in vars(self.data).items() if value)
        items = (f"{key} = {list(x) if isinstance(x, tuple) else x}" for key, x in given)
        printer.print_string(f"<{', '.join(items)}>")


@irdl_attr_definition
class DotAttr(_RecordAttr[DotAxes]):
    """`#stablehlo.dot<lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0]>`."""

    name = "stablehlo.dot"
    RECORD: ClassVar = DotAxes


@irdl_attr_definition
class GatherAttr(_RecordAttr[GatherAxes]):
    """`#stablehlo.gather<collapsed_slice_dims = [0], start_index_map = [0]>`."""

    name = "stablehlo.gather"
    RECORD: ClassVar = GatherAxes


@irdl_attr_definition
class ScatterAttr(_RecordAttr[ScatterAxes]):
    """`#stablehlo.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0]>`."""

    name = "stablehlo.scatter"
    RECORD: ClassVar = ScatterAxes


@dataclass(frozen=True)
class ConvolutionAxes:
    """Where each tensor has its axes: first the two that `_LETTERS` names, then those of space."""

    input: Axes
    kernel: Axes
    output: Axes


_LETTERS = ("bf", "oi", "bf")
"""Batch and feature; a kernel's output and input features."""


def _labels(letters: str, rank: int) -> list[str]:
    return [*letters, *map(str, range(rank - 2))]


@irdl_attr_definition
class ConvolutionAttr(Data[ConvolutionAxes]):
    """`#stablehlo.conv<[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]>`."""

    name = "stablehlo.conv"

    @staticmethod
    def read(parser: AttrParser) -> ConvolutionAxes:
        start, listed, orders = parser.pos, r"\s*\[([^\]]*)\]\s*", []
        found = parse_text(parser, f"{listed}x{listed}->{listed}", "a convolution's axes")
        for text, letters in zip(found.groups(), _LETTERS, strict=True):
            given = [label.strip() for label in text.split(",")]
            if sorted(given) != sorted(wanted := _labels(letters, len(given))):
                parser.raise_error(f"expected each of {', '.join(wanted)} once", start)
            orders.append(tuple(map(given.index, wanted)))
        return ConvolutionAxes(*orders)

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> ConvolutionAxes:
        with parser.in_angle_brackets():
            return cls.read(parser)

    def print_parameter(self, printer: Printer) -> None:
        lists = (
            ", ".join(x for _, x in sorted(zip(order, _labels(letters, len(order)), strict=True)))
            for order, letters in zip(vars(self.data).values(), _LETTERS, strict=True)
        )
        printer.print_string("<[{}]x[{}]->[{}]>".format(*lists))


ATTRIBUTES: tuple[type[Attribute], ...] = (
    *(DirectionAttr, ComparisonTypeAttr, PrecisionAttr, TransposeAttr, GeneratorAttr, FftTypeAttr),
    *(DotAlgorithmAttr, DotAttr, GatherAttr, ScatterAttr, ConvolutionAttr),
)
