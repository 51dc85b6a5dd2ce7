"""`lm.interpret`: runs a kernel's own source in Python, on NumPy arrays."""

from __future__ import annotations

import ast
import copy
import functools
import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from ...runtime.arguments import as_array, solve_sizes
from ...runtime.signature import Parameter, Signature
from ...support import sizes
from ...support.dtypes import DType
from ...support.errors import CompileError, is_users
from ...support.sizes import Symbolic
from ..eager import apply_now, with_out
from ..graph import Graph
from ..operator import Operator
from ..signatures import as_spec, symbols_and_rules
from .definitions import Kernel
from .iteration import grid, parallel
from .liveness import bound_names, loaded_names
from .source import KernelSource

_CALLEE, _CAST = "_lamina_callee", "_lamina_cast"


def interpret(kernel: Any) -> Callable[..., Any]:
    """Returns a function that runs a kernel's source in Python, on NumPy arrays.

    `print`, `breakpoint()` and `pdb` work in it, and in the kernels and functions that it calls.
    Dims have the values that the arguments give them. Graphs and C functions are still compiled.
    """
    if not isinstance(kernel, Kernel):
        raise CompileError(f"lm.interpret takes an @lm.kernel, and not a {type(kernel).__name__}")

    @functools.wraps(kernel.function)
    def run(*positional: Any, **named: Any) -> Any:
        with np.errstate(all="ignore"):  # compiled code wraps and overflows in silence too
            return _run_kernel(kernel, *positional, **named)

    return run


def _run_kernel(kernel: Kernel, /, *positional: Any, **named: Any) -> Any:
    arguments, types = kernel.match(positional, named), kernel.declared_types()
    specs = {name: as_spec(type) for name, type in types.items()}
    parameters = tuple(
        Parameter(k, v, scalar=isinstance(types[k], DType)) for k, v in specs.items()
    )
    arrays = [_argument(arguments[each.name], each) for each in parameters]
    symbols, rules = symbols_and_rules(specs)
    signature = Signature(tuple(map(str, symbols)), parameters, (), rules, 0, (), 0, 0)
    dims = solve_sizes(signature, [np.shape(each) for each in arrays])
    arguments |= dict(zip(types, arrays, strict=True))
    scalars = {name: type for name, type in types.items() if isinstance(type, DType)}
    result = _python(kernel.source, dims, scalars)(*arguments.values())
    if (declared := kernel.result_types()) is None or result is None:
        return result
    if isinstance(declared, tuple):
        return tuple(map(_cast, declared, result))
    return _cast(declared, result)


def _argument(value: Any, parameter: Parameter) -> Any:
    return _cast(parameter.spec.dtype, value) if parameter.scalar else as_array(value, parameter)


def _cast(type: Any, value: Any) -> Any:
    return np.asarray(value).astype(type.numpy)[()] if isinstance(type, DType) else value


def _callee(dims: Mapping[str, int], function: Any) -> Any:
    """What runs in Python in place of a function that the kernel calls."""
    if isinstance(function, Kernel):
        return functools.partial(_run_kernel, function)
    if isinstance(function, Operator):
        return functools.partial(apply_now, function)
    if isinstance(function, DType):
        return functools.partial(_cast, function)
    if isinstance(function, Graph) and "out" not in function.signature.parameters:
        return functools.partial(with_out, function)
    if function is grid:
        return parallel  # which gives the index of a single loop as a number, as a kernel does
    if not inspect.isfunction(function) or not is_users(function.__module__):
        return function

    def run(*positional: Any, **named: Any) -> Any:
        bound = inspect.signature(function).bind(*positional, **named)
        bound.apply_defaults()
        return _python(KernelSource(function), dims, {})(*bound.arguments.values())

    return run


def _python(
    source: KernelSource, dims: Mapping[str, int], scalars: Mapping[str, DType]
) -> Callable[..., Any]:
    """The function, with numbers for its dims. It takes all its parameters by position."""

    def with_numbers(value: Any) -> Any:
        if isinstance(value, Symbolic) and {*map(str, value.variables)} <= dims.keys():
            return sizes.evaluate(value, dims)
        return tuple(map(with_numbers, value)) if type(value) is tuple else value

    code, names = _compiled(source.tree, source.file, tuple(scalars))
    scope = dict(source.function.__globals__)
    for name in names:
        with suppress(CompileError):  # Python reports it, if the line ever runs
            scope[name] = with_numbers(source.captured(name))
    scope |= {_CALLEE: functools.partial(_callee, dims), _CAST: _cast}
    scope |= {_type_name(name): dtype for name, dtype in scalars.items()}
    return FunctionType(code, scope)


def _type_name(variable: str) -> str:
    return f"_lamina_type_of_{variable}"


@functools.lru_cache(maxsize=256)
def _compiled(
    tree: ast.FunctionDef, file: str, scalars: tuple[str, ...]
) -> tuple[CodeType, set[str]]:
    """The code of a definition, at its own lines, and the names that it reads."""
    tree = _Rewriter(scalars).visit(copy.deepcopy(tree))
    old = tree.args
    parameters = (*old.posonlyargs, *old.args, old.vararg, *old.kwonlyargs, old.kwarg)
    tree.args = ast.arguments([], [ast.arg(x.arg) for x in parameters if x], None, [], [], None, [])
    tree.decorator_list, tree.returns = [], None
    module = compile(ast.fix_missing_locations(ast.Module([tree], [])), file, "exec")
    code = next(each for each in module.co_consts if isinstance(each, CodeType))
    return code, set(loaded_names(tree))


class _Rewriter(ast.NodeTransformer):
    """Sends each call through `_callee`, and keeps declared variables at their types."""

    def __init__(self, scalars: tuple[str, ...]) -> None:
        self.types: dict[str, ast.expr] = {x: _name(_type_name(x)) for x in scalars}

    def visit_Call(self, node: ast.Call) -> ast.Call:
        self.generic_visit(node)
        node.func = ast.Call(_name(_CALLEE), [node.func], [])
        return node

    def _with_casts(self, node: ast.Assign | ast.AnnAssign | ast.AugAssign) -> list[ast.stmt]:
        self.generic_visit(node)
        if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
            self.types[node.target.id] = node.annotation
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        casts = (
            ast.Assign(
                [ast.Name(x, ast.Store())], ast.Call(_name(_CAST), [self.types[x], _name(x)], [])
            )
            for x in sorted(bound_names(targets) & self.types.keys())
        )
        return [node, *(ast.copy_location(each, node) for each in casts)]

    visit_Assign = visit_AnnAssign = visit_AugAssign = _with_casts  # noqa: N815


def _name(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())
