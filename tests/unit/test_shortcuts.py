"""The faster forms of xDSL's calls give what xDSL's own do, and what is remembered stays true."""

import pytest
from xdsl.dialects import arith, llvm
from xdsl.dialects.builtin import UnitAttr, f32, f64
from xdsl.ir import Block
from xdsl.rewriter import Rewriter
from xdsl.utils.exceptions import VerifyException

import lamina as lm
from lamina.dialects import graph
from lamina.dialects.attributes import ConditionsAttr
from lamina.dialects.compute.expressions import Literal, literal_attr
from lamina.dialects.loop import LoadOp, bodies
from lamina.dialects.modules import verify
from lamina.dialects.shortcuts import Snapshot, append, create, walk
from lamina.driver.sources import load_source
from lamina.driver.toolchain import Toolchain
from lamina.passes.graph.fuse import FusePass
from lamina.passes.rewriting import ops_in
from lamina.passes.running import lower_through


@lm.graph
def product(a: lm.f32[4, 8], b: lm.f32[8, 4]):
    return a @ b + 2.0


@pytest.fixture
def module():
    lower_through(Toolchain().context, module := load_source(product), FusePass)
    return module


def test_walk(module):
    for root in module, module.body, module.body.block:
        assert walk(root) == list(root.walk())
        assert walk(root, inner_first=True) == list(root.walk(region_first=True))


@pytest.mark.parametrize("kind", [arith.AddfOp, llvm.FAddOp])
def test_create(kind):
    def described(make):
        left, right = Block(arg_types=[f32, f32]).args
        op = make([left, right, left])
        uses = [[(x.operation is op, x.index) for x in each.uses] for each in (left, right)]
        fields = {name: getattr(op, name) for name in vars(kind.create())}
        fields |= {
            "_operands": [each.index for each in op.operands],
            "_operand_uses": uses,
            "results": [(x.type, x.op is op, x.index, vars(x).keys()) for x in op.results],
        }
        return fields

    ours = described(lambda operands: create(kind, operands, f32, {}))
    assert ours == described(lambda operands: kind.create(operands=operands, result_types=[f32]))


def test_append():
    ours, theirs = Block(), Block()
    for _ in range(3):
        append(ours, llvm.UndefOp(f32))
        theirs.add_op(llvm.UndefOp(f32))
    assert ours.is_structurally_equivalent(theirs)
    assert list(reversed(ours.ops)) == list(ours.ops)[::-1]
    assert all(op.parent is ours for op in ours.ops)


@pytest.mark.parametrize(
    ("kind", "damage"),
    [
        (LoadOp, lambda op: op.properties.pop("guard")),
        (LoadOp, lambda op: op.properties.update(guard=UnitAttr())),
        (LoadOp, lambda op: op.properties.update(other=UnitAttr())),
        (arith.AddfOp, lambda op: Rewriter.replace_value_with_new_type(op.result, f64)),
        (arith.AddfOp, lambda op: setattr(op, "operands", op.operands[:1])),
        (graph.ComputeOp, lambda op: op.body.add_block(Block())),
    ],
)
def test_an_op_that_is_damaged_after_it_passed_is_refused(module, kind, damage):
    verify(module)
    damage(op := ops_in(module, kind)[0])
    with pytest.raises(VerifyException):
        op.get_irdl_definition().verify(op)


def swap_sources(module):
    first, second = ops_in(module, LoadOp)
    first.operands[0] = second.operands[0]


def change_constant(module):
    ops_in(module, arith.ConstantOp)[0].value = literal_attr(Literal.of(3, lm.f32))


def change_result(module):
    (total,) = ops_in(module, arith.AddfOp)
    total.result.replace_all_uses_with(total.lhs)


@pytest.mark.parametrize("change", [swap_sources, change_constant, change_result])
def test_a_stage_is_read_again_after_a_change(module, change):
    (compute,) = ops_in(module, graph.ComputeOp)
    with bodies.remembering_bodies():
        before = compute.stage
        change(module)
        after = compute.stage
    assert before != after == compute.stage


@pytest.mark.parametrize(
    "change",
    [
        lambda load: load.attributes.update(mark=UnitAttr()),
        lambda load: load.properties.update(guard=ConditionsAttr(())),
        lambda load: load.detach(),
        lambda load: Rewriter.replace_value_with_new_type(load.result, f64),
        lambda load: load.parent.insert_arg(f32, 0),
    ],
)
def test_a_snapshot_shows_each_kind_of_change(module, change):
    before = Snapshot(module)
    assert before.is_same(Snapshot(module))
    change(ops_in(module, LoadOp)[0])
    assert not before.is_same(Snapshot(module))
