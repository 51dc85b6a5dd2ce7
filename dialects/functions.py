"""What the dialects' functions and calls share: symbols and requirements."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar, Self

from xdsl.dialects.builtin import ArrayAttr, ModuleOp, StringAttr, SymbolRefAttr
from xdsl.ir import Attribute, Block, Region, SSAValue
from xdsl.irdl import IRDLOperation, prop_def, region_def, var_operand_def, var_result_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from ..support.errors import CompileError
from ..support.sizes import Size, Variable
from ..support.sizes.facts import Facts, Requirement
from . import syntax
from .attributes import NamesAttr, RequirementsAttr, ShapedType, SizesAttr
from .interfaces.sizes import BindsSizes, substituted, variables_in
from .scalars import ir_type, is_scalar
from .scoping import verify_scopes

MAIN = "main"
PRIVATE = "private"
"""Marks a graph function that is only called from inside the module."""
TRIMMED = "shapes"
"""On the entry: the outputs that give the true shape of the flat output before them."""


class Function(IRDLOperation, BindsSizes):
    """`@name[symbols](%argument: type, ...) requires [conditions] attributes {...} { body }`.

    The symbols are the sizes that the body may use. If they are left out, they are those of the
    arguments' types. The entry's requirements are checked at each call; the others' are assumed.
    """

    sym_name = prop_def(StringAttr)
    symbols = prop_def(NamesAttr)
    requirements = prop_def(RequirementsAttr)
    body = region_def("single_block")

    DECLARATIONS: ClassVar[tuple[str, ...]] = ("symbols",)
    ARGUMENT: ClassVar[type[Attribute]]
    TAKES_SCALARS: ClassVar[bool] = True

    @classmethod
    def of(
        cls,
        name: str,
        symbols: Iterable[Variable],
        block: Block,
        requirements: Iterable[Requirement] = (),
        attributes: Mapping[str, Attribute] | None = None,
        **properties: Attribute,
    ) -> Self:
        properties |= {
            "sym_name": StringAttr(name),
            "symbols": NamesAttr(tuple(symbols)),
            "requirements": RequirementsAttr(tuple(requirements)),
        }
        return cls.create(
            properties=properties, attributes=attributes or {}, regions=[Region(block)]
        )

    @property
    def block(self) -> Block:
        return self.body.block

    @property
    def facts(self) -> Facts:
        return Facts.of(requirement.condition for requirement in self.requirements.data)

    @property
    def parameter_types(self) -> Sequence[Attribute]:
        """What a caller that works on buffers passes."""
        return self.block.arg_types

    @property
    def scalar_results(self) -> Sequence[Attribute]:
        return ()

    def requirements_on(self, symbols: Iterable[Variable]) -> list[Requirement]:
        """What a function that takes only these of its symbols may assume."""
        symbols = set(symbols)
        conditions = (requirement.condition for requirement in self.requirements.data)
        return [Requirement.plain(each) for each in conditions if each.variables <= symbols]

    def text(self, key: str) -> str | None:
        value = self.attributes.get(key)
        return value.data if isinstance(value, StringAttr) else None

    def names(self, key: str) -> tuple[str, ...] | None:
        """The names that callers know the `inputs` or `outputs` by."""
        names = self.attributes.get(key)
        if names is None:
            return None
        if not isinstance(names, ArrayAttr) or not all(isinstance(x, StringAttr) for x in names):
            raise VerifyException(f"'{key}' must be a list of strings")
        return tuple(name.data for name in names)

    def verify_(self) -> None:
        for argument in self.block.args:
            if not isinstance(argument.type, self.ARGUMENT) and not (
                self.TAKES_SCALARS and is_scalar(argument.type)
            ):
                raise VerifyException(
                    f"arguments must be !{self.ARGUMENT.name}, not {argument.type}"
                )
        if any(x.is_index for x in self.symbols.data):
            raise VerifyException("a function's symbols are sizes, whose names have no '#'")
        verify_scopes(self)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        name = parser.parse_symbol_name().data
        listed = parser.lexer.input.content.startswith("[", parser.pos)
        symbols = NamesAttr.read(parser) if listed else None
        arguments = parser.parse_comma_separated_list(parser.Delimiter.PAREN, parser.parse_argument)
        properties = cls.parse_extras(parser)
        required = (
            RequirementsAttr.read(parser) if parser.parse_optional_keyword("requires") else ()
        )
        attributes = parser.parse_optional_attr_dict_with_keyword()
        region = parser.parse_region(arguments)
        if symbols is None:
            symbols = variables_in(argument.type for argument in arguments)
        if len(region.blocks) > 1:
            parser.raise_error("a function has one block")
        block = region.detach_block(region.block) if region.blocks else Block()
        function = cls.of(
            name, symbols, block, required, attributes and attributes.data, **properties
        )
        function.name_inputs([argument.name.text[1:] for argument in arguments])
        return function

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_symbol_name(self.sym_name.data)
        printer.print_string(self.symbols.text() if self.symbols.data else "")
        with printer.in_parens():
            printer.print_list(self.block.args, lambda value: _print_argument(printer, value))
        self.print_extras(printer)
        if self.requirements.data:
            printer.print_string(f" requires {self.requirements.text()}")
        printer.print_op_attributes(self.attributes, print_keyword=True)
        syntax.print_body(printer, self.body)

    @classmethod
    def parse_extras(cls, parser: Parser) -> dict[str, Attribute]:
        return {}

    def print_extras(self, printer: Printer) -> None:
        pass

    def name_inputs(self, names: Sequence[str]) -> None:
        """Told the arguments' names as the text spelled them."""


def _print_argument(printer: Printer, value: SSAValue) -> None:
    printer.print_ssa_value(value)
    printer.print_string(": ")
    printer.print_attribute(value.type)


def names_attr(names: Iterable[str]) -> Attribute:
    return ArrayAttr(StringAttr(name) for name in names)


class Call(IRDLOperation):
    """`@callee[sizes](%arguments) : results`: the sizes are the values of the callee's symbols."""

    callee = prop_def(SymbolRefAttr)
    sizes = prop_def(SizesAttr)
    arguments = var_operand_def()
    outputs = var_result_def()

    CALLEES: ClassVar[tuple[str, ...]]

    @classmethod
    def of(
        cls,
        callee: str,
        sizes: Iterable[Size],
        arguments: Sequence[SSAValue],
        types: Sequence[Attribute] = (),
    ) -> Self:
        properties = {"callee": SymbolRefAttr(callee), "sizes": SizesAttr(tuple(sizes))}
        return cls.create(operands=arguments, properties=properties, result_types=types)

    @property
    def callee_name(self) -> str:
        return self.callee.string_value()

    def bindings(self, callee: Function) -> dict[Variable, Size]:
        return dict(zip(callee.symbols.data, self.sizes.data, strict=False))

    def verify_against(self, callee: Function) -> None:
        """Apart from `verify_`, since finding each callee in turn would take quadratic time."""
        self.verify_count("sizes", len(self.sizes.data), len(callee.symbols.data))
        self.verify_types("takes", self.operand_types, callee.parameter_types, callee)
        self.verify_types("gives", self.result_types, callee.scalar_results, callee)

    @staticmethod
    def verify_count(what: str, given: int, wanted: int) -> None:
        if given != wanted:
            raise VerifyException(f"the callee has {wanted} {what}, and the call {given}")

    def verify_types(
        self, verb: str, given: Sequence[Attribute], wanted: Sequence[Attribute], callee: Function
    ) -> None:
        self.verify_count("arguments" if verb == "takes" else "results", len(given), len(wanted))
        bindings = self.bindings(callee)
        for actual, expected in zip(given, wanted, strict=True):
            expected = substituted(expected, bindings)
            if not fits(actual, expected):
                raise VerifyException(f"the callee {verb} {expected}, and the call has {actual}")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        callee = parser.parse_symbol_name().data
        listed = parser.lexer.input.content.startswith("[", parser.pos)
        sizes, arguments = SizesAttr.read(parser) if listed else (), syntax.parse_operands(parser)
        attributes = parser.parse_optional_attr_dict()
        call = cls.of(callee, sizes, arguments, syntax.parse_optional_result_types(parser))
        call.attributes.update(attributes)
        return call

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_symbol_name(self.callee_name)
        printer.print_string(self.sizes.text() if self.sizes.data else "")
        syntax.print_operands(printer, self.arguments)
        printer.print_op_attributes(self.attributes)
        syntax.print_result_types(printer, self)
        syntax.print_node_name(printer, self)


def fits(actual: Attribute, expected: Attribute) -> bool:
    """Buffers match exactly. A tensor's sizes may be equal by a requirement, and not in form."""
    if not any(type.name == "graph.tensor" for type in (actual, expected)):
        return actual == expected
    if not isinstance(actual, ShapedType):
        return False
    if not isinstance(expected, ShapedType):
        return not actual.spec.shape and ir_type(actual.spec.dtype) == expected
    a, b = actual.spec, expected.spec
    gaps = (x - y for x, y in zip(a.shape, b.shape, strict=True))
    alike = a.dtype is b.dtype and len(a.shape) == len(b.shape)
    return alike and not any(isinstance(gap, int) and gap for gap in gaps)


def functions(module: ModuleOp) -> dict[str, Function]:
    return {op.sym_name.data: op for op in module.ops if isinstance(op, Function)}


def find_entry(module: ModuleOp) -> Function | None:
    """The function that callers run: the only one with named inputs, or else `@main`."""
    found = functions(module)
    entries = [function for function in found.values() if "inputs" in function.attributes]
    return entries[0] if len(entries) == 1 else found.get(MAIN)


def entry_function(module: ModuleOp) -> Function:
    if (entry := find_entry(module)) is None:
        raise CompileError(f"the module needs one function to run; name it @{MAIN}")
    return entry
