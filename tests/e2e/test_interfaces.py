"""Ops, types and attributes of another dialect, which say what they are through the interfaces."""

from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest
from xdsl.context import Context
from xdsl.dialects.builtin import ArrayAttr, StringAttr
from xdsl.ir import Data, Dialect, ParametrizedAttribute, TypeAttribute
from xdsl.irdl import (
    IRDLOperation,
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    opt_result_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import IsTerminator, NoTerminator, Pure

import lamina as lm
from lamina.dialects import syntax
from lamina.dialects.attributes import AxesAttr, SizeAttr, spec_of
from lamina.dialects.interfaces.calls import CallLike, FunctionLike
from lamina.dialects.interfaces.sizes import (
    BindsSizes,
    UsesSizes,
    free_variables,
    rename_local_variables,
    substitute_sizes,
)
from lamina.dialects.interfaces.views import ViewLike
from lamina.dialects.modules import load_dialects, module_text, parse_module, verify
from lamina.support import sizes


@irdl_attr_definition
class CostAttr(Data[sizes.Size], UsesSizes):
    name = "mine.cost"

    def with_sizes(self, function):
        return CostAttr(function(self.data))

    @classmethod
    def parse_parameter(cls, parser):
        with parser.in_angle_brackets():
            return syntax.parse_size(parser)

    def print_parameter(self, printer):
        printer.print_string(f"<{syntax.format_size(self.data)}>")


@irdl_attr_definition
class QueueType(ParametrizedAttribute, TypeAttribute):
    """It has no interface: its sizes are inside other attributes."""

    name = "mine.queue"

    lengths: ArrayAttr[SizeAttr]


@irdl_op_definition
class SweepOp(IRDLOperation, BindsSizes):
    name = "mine.sweep"

    over = prop_def(AxesAttr)
    body = region_def()
    traits = traits_def(NoTerminator())
    DECLARATIONS: ClassVar = ("over",)


@irdl_op_definition
class WorkOp(IRDLOperation):
    name = "mine.work"

    cost = opt_prop_def(CostAttr)
    queue = opt_result_def()


@irdl_op_definition
class TailOp(IRDLOperation, ViewLike):
    """The last elements of a dense vector."""

    name = "mine.tail"

    source = operand_def()
    result = result_def()
    traits = traits_def(Pure())

    @property
    def viewed(self):
        return self.source

    @property
    def start(self):
        return spec_of(self.source).count - spec_of(self.result).count


MINE = Dialect("mine", [SweepOp, WorkOp, TailOp], [CostAttr, QueueType])
SWEEP = """loop.func @f[N, M, K]() {
  "mine.sweep"() <{over = #loop.axes<[#i < N]>}> ({
    %q = "mine.work"() <{cost = #mine.cost<#i * M>}> {note = {room = [#mine.cost<K>]}}
      : () -> !mine.queue<[#loop.size<M + #i>]>
  }) : () -> ()
}"""


def parsed(text):
    context = Context()
    load_dialects(context)
    context.load_dialect(MINE)
    module = parse_module(text, "mine.mlir", Path(), context)
    verify(module)
    return module


def test_substitution_reaches_every_size():
    module = parsed(SWEEP)
    sweep = module.body.block.first_op.block.first_op
    n, m, k = map(sizes.symbol, "NMK")
    assert set(free_variables(sweep)) == {n, m, k}
    substitute_sizes(sweep, {n: 7, m: 3, k: 5})
    rename_local_variables(sweep, lambda index: index.suffixed(1))
    verify(module)
    text = module_text(module)
    for expected in ("[#i.1 < 7]", "cost<3 * #i.1>", "[#mine.cost<5>]", "size<#i.1 + 3>"):
        assert expected in text
    assert not free_variables(sweep)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("#i * M", "#j * M", "mine.mlir:3: mine.work: #j is not bound here"),
        ("M + #i", "L", "mine.mlir:3: mine.work: L is not bound here"),
        ("cost<K>", "cost<L>", "mine.mlir:3: mine.work: L is not bound here"),
        ("#i < N", "#i < N, #i < M", "mine.mlir:2: mine.sweep: #i is bound twice"),
        ("#i < N", "#i < #i", "mine.mlir:2: mine.sweep: #i is not bound here"),
    ],
)
def test_the_verifier_reaches_every_size(old, new, message):
    with pytest.raises(lm.CompileError, match=message):
        parsed(SWEEP.replace(old, new))


def test_a_view_needs_no_lowering_of_its_own(tmp_path):
    (path := tmp_path / "tail.mlir").write_text("""
loop.func @main(%x: !loop.buffer<f32[N + 3]>, %y: !loop.buffer<f32[2]>)
    attributes {inputs = ["x"], outputs = ["y"]} {
  %three = "mine.tail"(%x) : (!loop.buffer<f32[N + 3]>) -> !loop.buffer<f32[3]>
  %two = "mine.tail"(%three) : (!loop.buffer<f32[3]>) -> !loop.buffer<f32[2]>
  loop.for [#i < 2] {
    %v = loop.load %two[#i] : f32
    loop.store %v, %y[#i]
  }
}""")
    x = np.arange(9, dtype=np.float32)
    program = lm.compile(path, extensions=[lm.Extension(dialects=[MINE])])
    np.testing.assert_array_equal(program(x), x[-2:])


@pytest.mark.parametrize("name", ["cost$", "#i0", "a$0", "i0"])
def test_a_size_may_have_any_name(name, tmp_path):
    size = lm.dim(name, min=1)

    @lm.graph
    def ends(x: lm.f32[size, 2]):
        return x[size - 1] + x.sum(0)

    x = np.arange(6, dtype=np.float32).reshape(3, 2)
    program = lm.compile(ends)
    program.save(tmp_path / "saved.lam")
    (tmp_path / "text.mlir").write_text(program.ir("loop"))
    for each in (program, lm.load(tmp_path / "saved.lam"), lm.compile(tmp_path / "text.mlir")):
        np.testing.assert_array_equal(each(x), x[-1] + x.sum(0))
        assert each.stats(**{name: 3}) == program.stats(**{name: 3})


@irdl_op_definition
class MacroOp(IRDLOperation, FunctionLike):
    name = "mine.macro"

    sym_name = prop_def(StringAttr)
    body = region_def()


@irdl_op_definition
class EndOp(IRDLOperation):
    name = "mine.end"

    values = var_operand_def()
    traits = traits_def(IsTerminator())


@irdl_op_definition
class UseOp(IRDLOperation, CallLike):
    name = "mine.use"

    macro = prop_def(StringAttr)
    arguments = var_operand_def()
    result = result_def()

    @property
    def callee_name(self):
        return self.macro.data

    def redirect(self, callee, sizes):
        self.macro = StringAttr(callee)


MACROS = lm.Extension(dialects=[Dialect("mine", [MacroOp, EndOp, UseOp])])
SQUARES = """
"mine.macro"() <{sym_name = "square"}> ({
^entry(%v: f32):
  %w = arith.mulf %v, %v : f32
  "mine.end"(%w) : (f32) -> ()
}) : () -> ()
loop.func @main(%x: !loop.buffer<f32[]>, %y: !loop.buffer<f32[]>)
    attributes {inputs = ["x"], outputs = ["y"]} {
  %a = loop.load %x[] : f32
  %b = "mine.use"(%a) <{macro = "square"}> : (f32) -> f32
  loop.store %b, %y[]
}"""


def test_another_dialects_function_is_verified_inlined_and_removed(tmp_path):
    (path := tmp_path / "a.mlir").write_text(SQUARES)
    assert lm.compile(path, extensions=[MACROS])(np.float32(3)) == 9
    path.write_text(SQUARES.replace('macro = "square"', 'macro = "cube"'))
    with pytest.raises(lm.CompileError, match=r"a.mlir:10: mine.use: there is no function @cube"):
        lm.compile(path, extensions=[MACROS])
