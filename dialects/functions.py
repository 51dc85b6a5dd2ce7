"""What the dialects' functions and calls share: symbols, requirements and scoping."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar, Self

from xdsl.dialects.builtin import ArrayAttr, ModuleOp, StringAttr, SymbolRefAttr
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.irdl import IRDLOperation, prop_def, region_def, var_operand_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.rewriter import Rewriter
from xdsl.traits import SymbolTable
from xdsl.utils.exceptions import VerifyException

from ..support import sizes
from ..support.errors import CompileError
from ..support.facts import Facts, Requirement
from ..support.sizes import Size
from . import syntax
from .attributes import AxesAttr, NamesAttr, RequirementsAttr, ShapedType, SizesAttr, TextAttr

MAIN = "main"


class Function(IRDLOperation):
    """`@name[symbols](%argument: type, ...) requires [conditions] attributes {...} { body }`.

    The symbols are the sizes that the body may use. If they are left out, they are those of the
    arguments' types. The entry's requirements are checked at each call; the others' are assumed.
    """

    sym_name = prop_def(StringAttr)
    symbols = prop_def(NamesAttr)
    requirements = prop_def(RequirementsAttr)
    body = region_def("single_block")

    ARGUMENT: ClassVar[type[Attribute]]

    @classmethod
    def of(
        cls,
        name: str,
        symbols: Iterable[str],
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

    def requirements_on(self, symbols: Iterable[str]) -> list[Requirement]:
        """What a function that takes only these of its symbols may assume."""
        symbols = set(symbols)
        conditions = (requirement.condition for requirement in self.requirements.data)
        return [Requirement.plain(each) for each in conditions if each.variables <= symbols]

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
            if not isinstance(argument.type, self.ARGUMENT):
                raise VerifyException(
                    f"arguments must be !{self.ARGUMENT.name}, not {argument.type}"
                )
        if any(map(sizes.is_index, self.symbols.data)):
            raise VerifyException("a function's symbols are sizes, whose names have no '#'")
        _verify_scopes(self, frozenset(), set())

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
            symbols = symbols_of(argument.type for argument in arguments)
        if len(region.blocks) != 1:
            parser.raise_error("a function has one block")
        block = region.detach_block(region.block)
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


def symbols_of(attributes: Iterable[Attribute]) -> tuple[str, ...]:
    """The variables in types and attributes, in order of first appearance."""
    found = (each.variables for each in attributes if isinstance(each, TextAttr))
    return tuple(dict.fromkeys(name for names in found for name in names))


def free_variables(op: Operation) -> tuple[str, ...]:
    """The variables that an op, with all that is inside it, takes from outside."""
    used: list[Attribute] = []
    bound: set[str] = set()
    for inner in op.walk():
        used += (*inner.operand_types, *inner.properties.values(), *inner.result_types)
        for attribute in inner.properties.values():
            if isinstance(attribute, AxesAttr):
                bound.update(axis.name for axis in attribute.data)
            elif isinstance(attribute, NamesAttr):
                bound.update(attribute.data)
    return tuple(name for name in symbols_of(used) if name not in bound)


def captured_values(op: Operation) -> list[SSAValue]:
    """The values that an op's regions use and do not define."""
    inside = {result for inner in op.walk() for result in inner.results}
    used = (operand for inner in op.walk() for operand in inner.operands)
    return list(dict.fromkeys(value for value in used if value not in inside))


def substitute_sizes(root: Operation, values: Mapping[str, Size]) -> None:
    """Replaces variables in every type and property, in place."""
    for op in root.walk():
        for key, attribute in op.properties.items():
            if isinstance(attribute, TextAttr):
                op.properties[key] = attribute.substitute(values)
        arguments = (
            value for region in op.regions for block in region.blocks for value in block.args
        )
        for value in (*op.results, *arguments):
            if isinstance(value.type, ShapedType):
                Rewriter.replace_value_with_new_type(value, value.type.substitute(values))


class ScopeError(VerifyException):
    """Raised by a function's verifier, about an op inside it."""

    def __init__(self, op: Operation, message: str) -> None:
        super().__init__(message)
        self.op = op


def _verify_scopes(op: Operation, names: frozenset[str], values: set[SSAValue]) -> None:
    """Each variable is bound, once, by an op around its use; each value is defined first."""

    def check(used: Iterable[str], scope: frozenset[str]) -> None:
        if unbound := set(used) - scope:
            raise ScopeError(op, f"{min(unbound)} is not bound here")

    if not values.issuperset(op.operands):
        raise ScopeError(op, "an operand is used before its definition")
    inner = names
    for attribute in sorted(op.properties.values(), key=lambda each: isinstance(each, AxesAttr)):
        bound = attribute.data if isinstance(attribute, NamesAttr | AxesAttr) else ()
        for each in bound:
            name = each if isinstance(each, str) else each.name
            check(() if isinstance(each, str) else sizes.variables(each.extent), inner)
            if name in inner:
                raise ScopeError(op, f"{name} is bound twice")
            inner |= {name}
    arguments = [value for region in op.regions for block in region.blocks for value in block.args]
    check(symbols_of((*op.properties.values(), *(value.type for value in arguments))), inner)
    check(symbols_of(op.result_types), names)
    for region in op.regions:
        for block in region.blocks:
            values.update(block.args)
            for child in block.ops:
                _verify_scopes(child, inner, values)
            values.difference_update(result for child in block.ops for result in child.results)
    values.update(op.results)


class Call(IRDLOperation):
    """`@callee[sizes](%arguments)`: the sizes are the values of the callee's symbols."""

    callee = prop_def(SymbolRefAttr)
    sizes = prop_def(SizesAttr)
    arguments = var_operand_def()

    CALLEE: ClassVar[type[Function]]

    @classmethod
    def of(cls, callee: str, sizes: Iterable[Size], arguments: Sequence[SSAValue]) -> Self:
        properties = {"callee": SymbolRefAttr(callee), "sizes": SizesAttr(tuple(sizes))}
        return cls.create(operands=arguments, properties=properties)

    @property
    def callee_name(self) -> str:
        return self.callee.string_value()

    def bindings(self, callee: Function) -> dict[str, Size]:
        return dict(zip(callee.symbols.data, self.sizes.data, strict=True))

    def verify_(self) -> None:
        callee = SymbolTable.lookup_symbol(self, self.callee)
        if not isinstance(callee, self.CALLEE):
            raise VerifyException(f"@{self.callee_name} is not a {self.CALLEE.name} of this module")
        wanted = (len(callee.symbols.data), len(callee.block.args))
        if (len(self.sizes.data), len(self.arguments)) != wanted:
            raise VerifyException("the callee takes {} sizes and {} buffers".format(*wanted))
        bindings = self.bindings(callee)
        for argument, parameter in zip(self.arguments, callee.block.args, strict=True):
            assert isinstance(parameter.type, ShapedType)
            if argument.type != (expected := parameter.type.substitute(bindings)):
                raise VerifyException(f"the callee takes {expected}, but is given {argument.type}")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        callee = parser.parse_symbol_name().data
        listed = parser.lexer.input.content.startswith("[", parser.pos)
        return cls.of(
            callee, SizesAttr.read(parser) if listed else (), syntax.parse_operands(parser)
        )

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_symbol_name(self.callee_name)
        printer.print_string(self.sizes.text() if self.sizes.data else "")
        syntax.print_operands(printer, self.arguments)
        syntax.print_node_name(printer, self)


def functions(module: ModuleOp) -> dict[str, Function]:
    return {op.sym_name.data: op for op in module.ops if isinstance(op, Function)}


def entry_function(module: ModuleOp) -> Function:
    """The function that callers run: the only one with named inputs, or else `@main`."""
    found = functions(module)
    entries = [function for function in found.values() if "inputs" in function.attributes]
    entry = entries[0] if len(entries) == 1 else found.get(MAIN)
    if entry is None:
        raise CompileError(f"the module needs one function to run; name it @{MAIN}")
    return entry
