"""JAX's lowered and exported functions, as modules of StableHLO.

The module is copied op by op from JAX's own, so no large constant becomes text.
"""

from __future__ import annotations

import ast
import math
import operator
import re
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    ArrayAttr,
    DictionaryAttr,
    LocationAttr,
    ModuleOp,
    TensorType,
    UnknownLoc,
)
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.irdl import IRDLOperation
from xdsl.rewriter import InsertPoint, Rewriter

from ..dialects import stablehlo as hlo
from ..dialects.attributes import SizesAttr
from ..dialects.functions import MAIN
from ..dialects.locations import file_location
from ..dialects.syntax import set_name
from ..dialects.upstream.elements import ELEMENT_TYPES, dense_attr, element_dtype
from ..dialects.upstream.parser import UpstreamParser
from ..support import sizes
from ..support.dtypes import DType
from ..support.errors import CompileError
from ..support.sizes import Size
from .mlir.entry import symbols_of
from .mlir.importer import upstream_context
from .stablehlo.conversion import SYMBOLIC_SHAPE

_EXPORTED_BODY = "_wrapped_jax_export_main"
"""Where an export has the function itself, if its `main` first works out the symbolic sizes."""
_FILE_AND_LINE = re.compile(r'"([^"]+)":(\d+):(\d+)')
_SIZE_FUNCTIONS: dict[Any, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    "floordiv": sizes.floordiv,
    "mod": sizes.mod,
    "min": sizes.minimum,
    "max": sizes.maximum,
}


def read_lowered(lowered: Any, context: Context) -> ModuleOp:
    """From `jax.jit(f).lower(...)`."""
    if getattr(lowered._lowering, "const_args", ()):
        raise CompileError(
            "the function takes its constants as hidden arguments; give jax.export.export of it"
        )
    module = _Copier(context).module(lowered.compiler_ir("stablehlo"))
    inputs = import_module("jax").tree.leaves(lowered.in_avals)
    kept = lowered._lowering.compile_args.get("kept_var_idx", range(len(inputs)))
    _declare_inputs(module, inputs, sorted(kept))
    return module


def read_exported(exported: Any, context: Context) -> ModuleOp:
    """From `jax.export.export(...)`, or from `jax.export.deserialize(...)`."""
    with import_module("jax.interpreters.mlir").make_ir_context():
        module = _Copier(context).module(exported.mlir_module(serialized=False))
    main, platforms = _function(module, MAIN), list(exported.platforms)
    if platforms[1:]:  # then the first argument says which one runs it
        chosen = platforms.index("cpu") if "cpu" in platforms else 0
        index = main.args[0]
        number = dense_attr(index.type, np.array(chosen, element_dtype(index.type).numpy))
        constant = hlo.ConstantOp.of((), [index.type], {"value": number})
        Rewriter.insert_op(constant, InsertPoint.at_start(main.body.block))
        index.replace_all_uses_with(constant.result)
        main.body.block.erase_arg(index)
    if _EXPORTED_BODY in symbols_of(module):
        named = _function(module, _EXPORTED_BODY).args
        for argument, inner in zip(reversed(main.args), reversed(named), strict=False):
            argument.name_hint = inner.name_hint
    _declare_inputs(module, list(exported.in_avals), list(exported.module_kept_var_idx))
    return module


def _function(module: ModuleOp, name: str) -> FuncOp:
    function = symbols_of(module)[name]
    assert isinstance(function, FuncOp)
    return function


def _declare_inputs(module: ModuleOp, inputs: list[Any], kept: list[int]) -> None:
    """Gives `main` back the arguments that JAX found unused, and says each one's symbolic shape."""
    main, jax = _function(module, MAIN), import_module("jax")
    if len(main.args) != len(kept):
        raise CompileError("the function has effects, such as jax.debug.print, or several devices")
    shapes = []
    for position, aval in enumerate(inputs):
        if jax.dtypes.issubdtype(aval.dtype, jax.dtypes.prng_key):
            aval = jax.eval_shape(jax.random.key_data, jax.ShapeDtypeStruct(aval.shape, aval.dtype))
        shapes.append(
            shape := tuple(
                _size(ast.parse(str(x).replace("^", "**"), mode="eval").body) for x in aval.shape
            )
        )
        if position not in kept:
            dtype = np.bool_ if aval.dtype == jax.dtypes.float0 else aval.dtype
            element = next(x for x, y in ELEMENT_TYPES.items() if y is DType.of(dtype))
            type = TensorType(element, [x if isinstance(x, int) else DYNAMIC_INDEX for x in shape])
            set_name(main.body.block.insert_arg(type, position), f"unused{position}")
    main.update_function_type()
    main.arg_attrs = ArrayAttr(DictionaryAttr({SYMBOLIC_SHAPE: SizesAttr(x)}) for x in shapes)


def _size(node: ast.expr) -> Size:
    """One of JAX's dimensions, such as `2*b + 1`."""
    match node:
        case ast.Constant(int(number)):
            return number
        case ast.Name(name):
            return sizes.variable(sizes.symbol(name))
        case ast.UnaryOp(ast.USub(), operand):
            return -_size(operand)
        case ast.BinOp(left, ast.Pow(), ast.Constant(int(power))):
            return math.prod([_size(left)] * power)
        case ast.BinOp(left, sign, right) if type(sign) in _SIZE_FUNCTIONS:
            return _SIZE_FUNCTIONS[type(sign)](_size(left), _size(right))
        case ast.Call(ast.Name(name), arguments) if name in _SIZE_FUNCTIONS:
            return _SIZE_FUNCTIONS[name](*map(_size, arguments))
    raise CompileError(f"the dimension {ast.unparse(node)} is not supported")


class _Copier:
    """Copies IR from MLIR's Python bindings to xDSL. Types and small attributes go as text."""

    def __init__(self, context: Context) -> None:
        self._context = upstream_context(context)
        self._values: dict[Any, SSAValue] = {}
        self._parse, self._location = cache(self._parsed), cache(_location)

    def module(self, module: Any) -> ModuleOp:
        copy = self._op(module.operation)
        assert isinstance(copy, ModuleOp)
        return copy

    def _parsed(self, item: Any) -> Attribute:
        return UpstreamParser(self._context, str(item), "jax", 1).parse_attribute()

    def _attribute(self, attribute: Any) -> Attribute:
        if type(attribute).__name__ in ("DenseFPElementsAttr", "DenseIntElementsAttr"):
            # The bindings give no buffer for bfloat16 or bools, and those take the way of text.
            with suppress(BufferError, TypeError, ValueError):
                return dense_attr(self._parse(attribute.type), np.asarray(memoryview(attribute)))
        return self._parse(attribute)

    def _op(self, source: Any) -> Operation:
        kind = self._context.get_op(source.name)
        own = kind.get_irdl_definition().properties if issubclass(kind, IRDLOperation) else {}
        named = {}
        for key in source.attributes:
            with suppress(TypeError):  # for a complex constant, which is refused later by its type
                named[key] = self._attribute(source.attributes[key])
        op = kind.create(
            operands=[self._values[each] for each in source.operands],
            result_types=[self._parse(each.type) for each in source.results],
            properties={key: x for key, x in named.items() if key in own},
            attributes={key: x for key, x in named.items() if key not in own},
            regions=[Region([*map(self._block, region.blocks)]) for region in source.regions],
            location=self._location(source.location),
        )
        self._values.update(zip(source.results, op.results, strict=True))
        return op

    def _block(self, source: Any) -> Block:
        block = Block(arg_types=[self._parse(each.type) for each in source.arguments])
        for theirs, ours in zip(source.arguments, block.args, strict=True):
            self._values[theirs] = ours
            if path := re.fullmatch(r'loc\("([^"]*)"\)', str(theirs.location)):
                set_name(ours, "_".join(re.findall(r"\w+", path[1], re.ASCII)))
        block.add_ops(self._op(each.operation) for each in source.operations)
        return block


def _location(location: Any) -> LocationAttr:
    """The innermost line of the user's Python."""
    found = _FILE_AND_LINE.search(str(location))
    return file_location(found[1], int(found[2]), int(found[3])) if found else UnknownLoc()
