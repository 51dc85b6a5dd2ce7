"""A parser for the builtin attributes and locations that `mlir-opt` prints.

It also steps over ops that it does not know, so that one error can list them all.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import (
    DenseIntOrFPElementsAttr,
    FileLineColLoc,
    FusedLoc,
    IntAttr,
    LocationAttr,
    NameLoc,
    NoneAttr,
    NoneType,
    StringAttr,
    UnitAttr,
    UnknownLoc,
    UnregisteredOp,
)
from xdsl.ir import Block, Operation, OpResult, Region, SSAValue
from xdsl.ir.affine import (
    AffineBinaryOpExpr,
    AffineBinaryOpKind,
    AffineConstantExpr,
    AffineExpr,
    AffineMap,
    AffineSet,
)
from xdsl.parser import UnresolvedOperand
from xdsl.parser.affine_parser import AffineParser
from xdsl.parser.core import ForwardDeclaredValue
from xdsl.utils.mlir_lexer import MLIRToken, MLIRTokenKind

from ...support.dtypes import TensorSpec, check_constant_size
from ..locations import file_location
from ..modules import LocatingParser
from .elements import ELEMENT_TYPES, dense_attr, read_bytes, read_literal

_SKIPPED = "lamina.skipped"
_METADATA = "\n{-#"
_BLOB = re.compile(r'([\w$.-]+|"[^"\n]*")\s*:\s*"0x')
_ALIGNMENT_BYTES = 4
"""A resource's blob starts with its alignment."""

_STRING = r'"(?:[^"\\\n]++|\\.)*+"'
_LITERAL = re.compile(r'<\s*(?:"0x([^"]*+)"\s*|([^<>"]*+))>')
_BRACKET_OR_END = re.compile(rf"{_STRING}|//.*|[(\[{{}}\])\n]")
_RESULTS = r"(?:%[\w$.-]+(?::\d+)?\s*[,=]\s*)"
_NAME = r"([A-Za-z_]\w*\.[\w$.]+)"
_NEXT_OP = re.compile(rf'(?:\s|//.*)*+(?:{_RESULTS}|"?{_NAME}|return\b|call\b|[}}^#!]|\Z)')
_SYMBOL = re.compile(r"(?: +\w+)* +@([\w$.]+)")
_NESTED_OP = re.compile(rf'^\s*{_RESULTS}*"?{_NAME}', re.MULTILINE)


class SemiAffineParser(AffineParser):
    """Also reads a product or a quotient of symbols, which xDSL's refuses."""

    def _create_binop_expr(self, lhs: AffineExpr, rhs: AffineExpr, binop: MLIRToken) -> AffineExpr:
        kinds = {each.get_token(): each for each in AffineBinaryOpKind}
        is_linear = binop.text in "+-" or (
            binop.text == "*" and any(isinstance(x, AffineConstantExpr) for x in (lhs, rhs))
        )
        if is_linear:
            return super()._create_binop_expr(lhs, rhs, binop)
        return AffineBinaryOpExpr(kinds[binop.text], lhs, rhs)


def op_name(op: Operation) -> str:
    """Its name in the text, even if no dialect defines it."""
    return op.op_name.data if isinstance(op, UnregisteredOp) else op.name


def was_skipped(op: Operation) -> bool:
    """Whether it stands for text that could not be read. Its results then have no known types."""
    return isinstance(op, UnregisteredOp) and _SKIPPED in op.attributes


class UpstreamParser(LocatingParser):
    """Gives a `dense_resource` as a dense attribute, so that nothing outlives the parser."""

    def __init__(self, context: Context, text: str, name: str, first_line: int) -> None:
        self._text, self._blobs = text, dict[str, slice]()
        end = position = text.find(_METADATA)
        while end >= 0 and (match := _BLOB.search(text, position)):
            position = max(text.find('"', match.end()), match.end())
            self._blobs[match[1].strip('"')] = slice(match.end(), position)
        super().__init__(context, text if end < 0 else text[:end], name, first_line)

    # Attributes

    def parse_affine_map(self) -> AffineMap:
        return SemiAffineParser(self._parser_state).parse_affine_map()

    def parse_affine_set(self) -> AffineSet:
        return SemiAffineParser(self._parser_state).parse_affine_set()

    def parse_dense_int_or_fp_elements_attr(self, type: Any) -> DenseIntOrFPElementsAttr:
        """xDSL's takes a float's bits in hexadecimal for its value, and is slow on long lists."""
        start = self.pos
        if literal := _LITERAL.match(self.lexer.input.content, start):
            self._resume_from(literal.end())
            found = self._literal_type() if type is None else type
            if found.element_type in ELEMENT_TYPES:
                return self._dense(found, start, digits=literal[1], lists=literal[2])
            self._resume_from(start)
        return super().parse_dense_int_or_fp_elements_attr(type)

    def _parse_builtin_dense_resource_attr(self) -> Any:
        return self.parse_resource(None)

    def parse_resource(self, type: Any) -> DenseIntOrFPElementsAttr:
        """What follows `dense_resource`. Unless a type is given, one follows the name."""
        start = self.pos
        with self.in_angle_brackets():
            name = self.parse_identifier_or_str_literal()
        type = self._literal_type() if type is None else type
        if name not in self._blobs:
            self.raise_error(f"the file has no data for the resource {name!r}", start)
        if type.element_type not in ELEMENT_TYPES:
            self.raise_error(f"the type {type} is not supported", start)
        blob = self._blobs[name]
        digits = self._text[blob.start + 2 * _ALIGNMENT_BYTES : blob.stop]
        return self._dense(type, start, digits=digits)

    def _literal_type(self) -> Any:
        self.parse_punctuation(":", " in dense attribute")
        return self._parse_dense_literal_type()

    def _dense(
        self, type: Any, start: int, *, digits: str | None, lists: str = ""
    ) -> DenseIntOrFPElementsAttr:
        dtype, shape = ELEMENT_TYPES[type.element_type], type.get_shape()
        check_constant_size(TensorSpec(dtype, tuple(shape)))
        try:
            if digits is None:
                return dense_attr(type, read_literal(lists, dtype, shape))
            return dense_attr(type, read_bytes(bytes.fromhex(digits), dtype, shape))
        except (ValueError, OverflowError):
            self.raise_error(f"expected the values of a {type}", start)

    def _parse_location(self) -> LocationAttr:
        """Of a call site it keeps the callee, and of a range its start."""
        if self.parse_optional_keyword("callsite"):
            with self.in_parens():
                callee = self._parse_location()
                self.parse_keyword("at")
                caller = self._parse_location()
            return caller if isinstance(callee, UnknownLoc) else callee
        if self.parse_optional_keyword("fused"):
            self.parse_optional_comma_separated_list(self.Delimiter.ANGLE, self.parse_attribute)
            parts = self.parse_comma_separated_list(self.Delimiter.SQUARE, self._parse_location)
            known = [x for x in parts if not isinstance(x, UnknownLoc)]
            if len(known) < 2 or any(isinstance(x, FusedLoc) for x in known):
                return next(iter(known), UnknownLoc())
            return FusedLoc(tuple(known), NoneAttr())
        if (name := self.parse_optional_str_literal()) is None:
            return super()._parse_location()
        if not self.parse_optional_punctuation(":"):
            inner = self.parse_optional_comma_separated_list(
                self.Delimiter.PAREN, self._parse_location
            )
            return NameLoc(StringAttr(name), inner[0] if inner else NoneAttr())
        line = self.parse_integer()
        column = self.parse_integer() if self.parse_optional_punctuation(":") else 0
        if self.parse_optional_keyword("to"):
            self.parse_optional_integer()
            self.parse_punctuation(":")
            self.parse_integer()
        return FileLineColLoc(StringAttr(name), IntAttr(line), IntAttr(column))

    def _parse_block(self) -> Block:
        """xDSL's misses a second definition of a block, if a branch to it came before the first."""
        name = self._current_token.text[1:]
        if name in self.blocks and name not in self.forward_block_references:
            self.raise_error(f"the block ^{name} is defined twice")
        return super()._parse_block()

    # Ops of unknown syntax

    def parse_operation(self) -> Operation:
        start = self.pos
        results = self._parse_op_result_list()
        token = self._current_token
        if token.kind is not MLIRTokenKind.BARE_IDENT or self._is_known(token.text):
            self._resume_from(start)
            return super().parse_operation()
        text, end = self.lexer.input.content, self._end_of_op(token.span.end)
        nested = [
            self._skipped(match[1], match.start(1))
            for match in _NESTED_OP.finditer(text, token.span.end, end)
            if not self._is_known(match[1])
        ]
        op = self._skipped(token.text, start, sum(count for _, count in results), nested)
        if symbol := _SYMBOL.match(text, token.span.end, end):  # so that it can be found unused
            op.attributes["sym_name"] = StringAttr(symbol[1])
        values = iter(op.results)
        for name, count in results:
            self._register_ssa_definition(name.text[1:], [next(values) for _ in range(count)], name)
        self._resume_from(end)
        return op

    def resolve_operand(self, operand: UnresolvedOperand, type: Any) -> SSAValue[Any]:
        value = next(iter(self.ssa_values.get(operand.operand_name, ())), None)
        if isinstance(value, OpResult) and was_skipped(value.op):
            return ForwardDeclaredValue(type)
        return super().resolve_operand(operand, type)

    def _is_known(self, name: str) -> bool:
        kind = self.ctx.get_optional_op(name, dialect_stack=self._parser_state.dialect_stack)
        return kind is not None and not issubclass(kind, UnregisteredOp)

    def _end_of_op(self, position: int) -> int:
        """The end of the first line that leaves no bracket open, and has another op after it."""
        text, depth = self.lexer.input.content, 0
        for match in _BRACKET_OR_END.finditer(text, position):
            depth += (match[0] in ("(", "[", "{")) - (match[0] in (")", "]", "}"))
            if depth < 0 or (depth == 0 and match[0] == "\n" and _NEXT_OP.match(text, match.end())):
                return match.start()
        return len(text)

    def _skipped(
        self, name: str, start: int, results: int = 0, nested: Sequence[Operation] = ()
    ) -> Operation:
        return UnregisteredOp.with_name(name).create(
            result_types=[NoneType()] * results,
            attributes={_SKIPPED: UnitAttr()},
            location=file_location(self._name, self.line(start)),
            regions=[Region(Block(nested))],
        )
