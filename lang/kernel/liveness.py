"""Which of a function's names may still be read, before and after each statement."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .chains import tests_and_bodies

Names = frozenset[str]
_NONE = Names()
RESULT = "the result"
"""The name that takes the value of a function's last `return`."""


class _Exits(NamedTuple):
    """The names that are live where a `break` and a `continue` lead."""

    leaving: Names = _NONE
    repeating: Names = _NONE


def loaded_names(*nodes: ast.AST) -> list[str]:
    """Each read of a name. The `x` of `x += 1` is one."""
    found = [inner for node in nodes for inner in ast.walk(node)]
    updated = {x.target for x in found if isinstance(x, ast.AugAssign)}
    names = (x for x in found if isinstance(x, ast.Name))
    return [x.id for x in names if isinstance(x.ctx, ast.Load) or x in updated]


def bound_names(targets: Iterable[ast.AST]) -> Names:
    """The names that an assignment to these targets replaces."""
    names = set[str]()
    for target in targets:
        if isinstance(target, ast.Name):
            names.add(target.id)
        elif isinstance(target, ast.Tuple | ast.List | ast.Starred):
            names |= bound_names(ast.iter_child_nodes(target))
    return Names(names)


def rebound_names(node: ast.AST) -> Names:
    """The names that get new values anywhere inside. `x += 1` leaves an array the same array."""
    return _NONE.union(*(bound_names(targets_of(inner)) for inner in ast.walk(node)))


def targets_of(node: ast.AST) -> Sequence[ast.expr]:
    if isinstance(node, ast.Assign):
        return node.targets
    return [node.target] if isinstance(node, ast.AnnAssign | ast.For) else []


class Liveness:
    def __init__(self, function: ast.FunctionDef) -> None:
        self.before: dict[ast.stmt, Names] = {}
        self.after: dict[ast.stmt, Names] = {}
        self._exposed: dict[ast.stmt, Names] = {}
        self._block(function.body, Names([RESULT]), _Exits(), record=True)

    def around(self, loop: ast.For | ast.While) -> Names:
        """The names that are live between two turns of a loop."""
        return self.after[loop] | self._read_by_turn(loop)

    def _read_by_turn(self, loop: ast.For | ast.While) -> Names:
        """The names that a turn may read before it assigns them."""
        if loop not in self._exposed:
            names = self._block(loop.body, _NONE, _Exits(), record=False)
            header = loop.target if isinstance(loop, ast.For) else loop.test
            self._exposed[loop] = names - bound_names(targets_of(loop)) | {*loaded_names(header)}
        return self._exposed[loop]

    def _block(self, body: Sequence[ast.stmt], live: Names, exits: _Exits, record: bool) -> Names:
        for node in reversed(body):
            after, live = live, self._statement(node, live, exits, record)
            if record:
                self.before[node], self.after[node] = live, after
        return live

    def _statement(self, node: ast.stmt, after: Names, exits: _Exits, record: bool) -> Names:
        match node:
            case ast.Break():
                return exits.leaving
            case ast.Continue():
                return exits.repeating
            case ast.Return():
                return Names(loaded_names(node))
            case ast.If():
                tests, bodies = tests_and_bodies(node)
                arms = (self._block(body, after, exits, record) for body in bodies)
                return _NONE.union(loaded_names(*tests), *arms)
            case ast.For() | ast.While():
                head = after | self._read_by_turn(node)
                if record:
                    self._block(node.body, head, _Exits(after, head), record)
                return head.union(loaded_names(node.iter) if isinstance(node, ast.For) else ())
            case _:
                return (after - bound_names(targets_of(node))).union(loaded_names(node))
