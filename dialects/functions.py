"""What the dialects' functions and calls share: symbols and requirements."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Self

from xdsl.dialects.builtin import ArrayAttr, ModuleOp, StringAttr, SymbolRefAttr
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_attr_definition,
    opt_prop_def,
    prop_def,
    region_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from ..runtime.state import State
from ..support.dtypes import DType
from ..support.errors import CompileError
from ..support.sizes import Size, Variable
from ..support.sizes.facts import Facts, Requirement
from . import syntax
from .attributes import JsonAttr, NamesAttr, RequirementsAttr, ShapedType, SizesAttr, spec_of
from .interfaces.calls import CallLike, FunctionLike, Inlining
from .interfaces.sizes import BindsSizes, variables_in
from .interfaces.types import ConvertibleType, stored_as
from .scalars import ir_type, is_scalar
from .scoping import verify_scopes
from .writes import verify_writes

MAIN = "main"
Names = ArrayAttr[StringAttr]


class Function(IRDLOperation, FunctionLike, BindsSizes):
    """The base class of the functions in Lamina's dialects.

    `@name[symbols](%argument: type, ...) requires [conditions] attributes {...} { body }`

    The symbols are the sizes that the body may use. If they are left out, they are those of the
    arguments' types. The entry's requirements are checked at each call of the program, and other
    functions assume theirs. Properties with no syntax of their own are written among the
    attributes.
    """

    sym_name = prop_def(StringAttr)
    symbols = prop_def(NamesAttr)
    requirements = prop_def(RequirementsAttr)
    body = region_def("single_block")

    DECLARATIONS: ClassVar[tuple[str, ...]] = ("symbols",)
    ARGUMENT: ClassVar[type[Attribute]]
    TAKES_SCALARS: ClassVar[bool] = True
    IN_DICTIONARY: ClassVar[tuple[str, ...]] = ()
    """The properties that the text has among the attributes."""

    @classmethod
    def of(
        cls,
        name: str,
        symbols: Iterable[Variable],
        block: Block,
        requirements: Iterable[Requirement] = (),
        **optional: Attribute | None,
    ) -> Self:
        properties = {key: value for key, value in optional.items() if value is not None}
        properties |= {
            "sym_name": StringAttr(name),
            "symbols": NamesAttr(tuple(symbols)),
            "requirements": RequirementsAttr(tuple(requirements)),
        }
        return cls.create(properties=properties, regions=[Region(block)])

    @property
    def size_parameters(self) -> Sequence[Variable]:
        return self.symbols.data

    @property
    def facts(self) -> Facts:
        return self.requirements.facts

    @property
    def scalar_results(self) -> Sequence[Attribute]:
        return () if self.ON_TENSORS else self.return_types

    @property
    def inlining(self) -> Inlining:
        return Inlining.NEVER

    @property
    def backend(self) -> str | None:
        """The name of the back end that runs it, unless Lamina's own code does."""
        return None

    @property
    def read_only_arguments(self) -> Mapping[SSAValue, str]:
        """The arguments that it promises not to write, each with its description for an error."""
        return {}

    def requirements_on(self, symbols: Iterable[Variable]) -> list[Requirement]:
        """The requirements that use only these symbols, for a function that is outlined from it."""
        symbols = set(symbols)
        conditions = (requirement.condition for requirement in self.requirements.data)
        return [Requirement.plain(each) for each in conditions if each.variables <= symbols]

    def verify_(self) -> None:
        for argument in self.block.args:
            if not isinstance(stored_as(argument.type), self.ARGUMENT) and not (
                self.TAKES_SCALARS and is_scalar(argument.type)
            ):
                raise VerifyException(
                    f"arguments must be !{self.ARGUMENT.name}, not {argument.type}"
                )
        if any(x.is_index for x in self.symbols.data):
            raise VerifyException("a function's symbols are sizes, whose names have no '#'")
        verify_scopes(self)
        self._verify_module()

    def _verify_module(self) -> None:
        """Checks writes across all calls, if this is the module's last function.

        xDSL has no hook that verifies a whole module.
        """
        following = self.next_op
        while following and not isinstance(following, Function):
            following = following.next_op
        if following is None and self.parent:
            every = [op for op in self.parent.ops if isinstance(op, FunctionLike)]
            claims = (op.read_only_arguments for op in every if isinstance(op, Function))
            verify_writes(every, {value: what for each in claims for value, what in each.items()})

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        name = parser.parse_symbol_name().data
        listed = syntax.is_next(parser, "[")
        symbols = NamesAttr.read(parser) if listed else None
        arguments = parser.parse_comma_separated_list(parser.Delimiter.PAREN, parser.parse_argument)
        properties = cls.parse_extras(parser)
        required = (
            RequirementsAttr.read(parser) if parser.parse_optional_keyword("requires") else ()
        )
        dictionary = parser.parse_optional_attr_dict_with_keyword()
        attributes = dict(dictionary.data if dictionary else {})
        properties |= {x: attributes.pop(x) for x in list(attributes) if x in cls.IN_DICTIONARY}
        region = parser.parse_region(arguments)
        if symbols is None:
            symbols = variables_in(argument.type for argument in arguments)
        if len(region.blocks) > 1:
            parser.raise_error("a function has one block")
        block = region.detach_block(region.block) if region.blocks else Block()
        function = cls.of(name, symbols, block, required, **properties)
        function.attributes = attributes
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
        printer.print_op_attributes(self.dictionary(), print_keyword=True)
        syntax.print_body(printer, self.body)

    def dictionary(self) -> dict[str, Attribute]:
        """The properties and attributes that are printed after the keyword `attributes`."""
        listed = {key: self.properties[key] for key in self.IN_DICTIONARY if key in self.properties}
        return listed | self.attributes

    @classmethod
    def parse_extras(cls, parser: Parser) -> dict[str, Attribute]:
        return {}

    def print_extras(self, printer: Printer) -> None:
        pass

    def name_inputs(self, names: Sequence[str]) -> None:
        """A hook that the parser calls with the arguments' names, as the text spelled them."""


@irdl_attr_definition
class StateAttr(JsonAttr[State]):
    """An entry's state: each input with the output that replaces it, and how that is updated.

    Its text is JSON. `loop-bufferize` fills in which pairs are updated in place.
    """

    name = "loop.state"

    KIND: ClassVar[Any] = State


class Entry(Function):
    """The base class of the functions at which a program can start.

    `inputs` and `outputs` are the names that callers use. An output that is listed in `shapes`
    holds the true shape of the flat output before it. `seed` names the input that random operators
    draw from: one `u64`, which a call may leave out to get a new one. `state` pairs inputs with the
    outputs that take their places in a session's next step.
    """

    inputs = opt_prop_def(Names)
    outputs = opt_prop_def(Names)
    shapes = opt_prop_def(Names)
    seed = opt_prop_def(StringAttr)
    state = opt_prop_def(StateAttr)

    @property
    def input_names(self) -> tuple[str, ...]:
        return names_in(self.inputs)

    @property
    def output_names(self) -> tuple[str, ...]:
        return names_in(self.outputs)

    def verify_(self) -> None:
        super().verify_()
        if self.seed is not None:
            seed = dict(zip(self.input_names, self.block.args, strict=False)).get(self.seed.data)
            if seed is None or spec_of(seed) != DType.u64[()]:
                raise VerifyException("'seed' names an input that is one u64")
        state = self.state.data if self.state else State()
        inputs, outputs = ([getattr(x, key) for x in state.pairs] for key in ("input", "output"))
        for listed, names in (inputs, self.input_names), (outputs, self.output_names):
            if not all(listed.count(x) == 1 and x in names for x in listed):
                raise VerifyException("'state' pairs its inputs and outputs, each at most once")
        if not all(x in self.output_names[:-1] for x in state.journals):
            raise VerifyException("a journal is an output, and is followed by another")


def _print_argument(printer: Printer, value: SSAValue) -> None:
    printer.print_ssa_value(value)
    printer.print_string(": ")
    printer.print_attribute(value.type)


def names_attr(names: Iterable[str]) -> Names:
    return ArrayAttr(StringAttr(name) for name in names)


def names_in(names: Names | None) -> tuple[str, ...]:
    return () if names is None else tuple(name.data for name in names)


class Call(IRDLOperation, CallLike):
    """The base class of the calls in Lamina's dialects.

    `@callee[sizes](%arguments) : results`

    The sizes are the values of the callee's symbols.
    """

    callee = prop_def(SymbolRefAttr)
    sizes = prop_def(SizesAttr)
    arguments = var_operand_def()
    outputs = var_result_def()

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

    @property
    def size_arguments(self) -> Sequence[Size]:
        return self.sizes.data

    def redirect(self, callee: str, sizes: Sequence[Size]) -> None:
        self.callee, self.sizes = SymbolRefAttr(callee), SizesAttr(tuple(sizes))

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        callee = parser.parse_symbol_name().data
        listed = syntax.is_next(parser, "[")
        sizes, arguments = SizesAttr.read(parser) if listed else (), syntax.parse_operands(parser)
        attributes = parser.parse_optional_attr_dict()
        call = cls.of(callee, sizes, arguments, syntax.parse_optional_result_types(parser))
        for key, value in attributes.items():
            is_property = key in cls.get_irdl_definition().properties and key not in call.properties
            (call.properties if is_property else call.attributes)[key] = value
        return call

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_symbol_name(self.callee_name)
        printer.print_string(self.sizes.text() if self.sizes.data else "")
        syntax.print_operands(printer, self.arguments)
        others = {k: x for k, x in self.properties.items() if k not in ("callee", "sizes")}
        printer.print_op_attributes(others | self.attributes)
        syntax.print_result_types(printer, self)
        syntax.print_node_name(printer, self)


def fits(actual: Attribute, expected: Attribute) -> bool:
    """Whether a tensor or a buffer can stand where another type is expected.

    The dtypes and the ranks must agree. Symbolic sizes may differ in form, since a requirement can
    make them equal.
    """
    if isinstance(actual, ConvertibleType) or isinstance(expected, ConvertibleType):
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


def find_entry(module: ModuleOp) -> Entry | None:
    """The function that callers run: the only one with named inputs, or else `@main`."""
    candidates = [op for op in module.ops if isinstance(op, Entry)]
    if len(named := [each for each in candidates if each.inputs is not None]) == 1:
        return named[0]
    return next((each for each in candidates if each.function_name == MAIN), None)


def entry_function(module: ModuleOp) -> Entry:
    if (entry := find_entry(module)) is None:
        raise CompileError(f"the module needs one function to run; name it @{MAIN}")
    return entry


def facts_at(op: Operation) -> Facts:
    """What the function around an op requires of its sizes."""
    while (parent := op.parent_op()) and not isinstance(op, Function):
        op = parent
    return op.facts if isinstance(op, Function) else Facts()
