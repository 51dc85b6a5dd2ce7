"""`lm.Pipeline`, and what an author's mistakes in a pipeline report."""

import json
from dataclasses import dataclass, field

import numpy as np
import pytest
from commands import status
from graphs import as_graph
from numpy.testing import assert_allclose
from xdsl.dialects import arith
from xdsl.ir import Dialect
from xdsl.irdl import IRDLOperation, irdl_op_definition, operand_def, result_def
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriteWalker, RewritePattern, op_type_rewrite_pattern

import lamina as lm
from lamina import authoring, f32, ops, pattern
from lamina.driver.cache_key import cache_key
from lamina.driver.compile import prepare
from lamina.driver.options import CompileOptions
from lamina.driver.toolchain import Toolchain

N = lm.dim("N")
W = np.linspace(-1, 1, 48, dtype=np.float32).reshape(6, 8)
X = np.linspace(0, 2, 18, dtype=np.float32).reshape(3, 6)
LAYER = as_graph(lambda x: ops.exp(x @ W) + 1, f32[N, 6])
DEFAULT = lm.Pipeline.default()


@dataclass(frozen=True)
class Note(ModulePass):
    name = "note"

    seen: list = field(default_factory=list)

    def apply(self, ctx, op):
        self.seen.append({each.name for each in op.walk()})


def names(pipeline):
    return [each.name for each in pipeline]


def test_its_methods_leave_it_as_it_was():
    changed = DEFAULT.without("loop-winograd").insert(Note(), after="graph-fuse")
    assert "loop-winograd" in names(DEFAULT) and "loop-winograd" not in str(changed)
    assert "graph-fuse,note,graph-narrow-weights" in str(changed)
    assert names(DEFAULT.without("graph-fold")).count("graph-fold") == 0
    assert "graph-fold,note," in str(DEFAULT.insert(Note(), after="graph-fold#2"))
    assert "graph-layout,note,loop-bufferize" in str(DEFAULT.replace("graph-group", Note()))
    assert "note{on=cpu}" in str(DEFAULT.replace("loop-winograd", Note()))


def test_its_text_is_the_same_pipeline_and_lamina_opt_runs_it(tmp_path, capsys):
    pipeline = DEFAULT.without("graph-fuse")
    assert lm.Pipeline.parse(str(pipeline)) == pipeline
    program = lm.compile(LAYER, pipeline=pipeline)
    (source := tmp_path / "a.mlir").write_text(lm.compile(LAYER).ir("graph"))
    assert status(f"lamina-opt {source} -p '{pipeline}' -o {tmp_path}/b.mlir") == 0
    again = lm.compile(tmp_path / "b.mlir")
    assert again.stats(N=3) == program.stats(N=3) != lm.compile(LAYER).stats(N=3)
    assert_allclose(again(X), np.exp(X @ W) + 1, rtol=1e-5)
    assert status("lamina-opt --print-pipeline") == 0
    assert capsys.readouterr().out.strip() == str(DEFAULT)


@pytest.mark.parametrize(("on", "runs"), [("cpu", 1), ("aarch64", 1), ("x86_64", 0), ("gpu", 0)])
def test_a_condition_on_the_target(on, runs):
    pipeline = DEFAULT.insert(note := Note(), before="loop-bufferize", on=on)
    lm.compile(LAYER, target="aarch64-linux-gnu", pipeline=pipeline)
    assert len(note.seen) == runs


@pytest.mark.parametrize("name", [x for x in dict.fromkeys(names(DEFAULT)) if x != "lamina-end"])
def test_without_any_pass_it_is_right_or_says_what_is_missing(name):
    needed = "graph-expand loop-bufferize loop-apply-schedules loop-pack-constants"
    if name in (*needed.split(), "device-plan-memory", "convert-to-llvm"):
        source = as_graph(lambda x: ops.exp(x @ W) @ W.T, f32[N, 6])
        with pytest.raises(lm.CompileError, match=name):
            lm.compile(source, pipeline=DEFAULT.without(name))
    else:
        program = lm.compile(LAYER, pipeline=DEFAULT.without(name))
        assert_allclose(program(X), np.exp(X @ W) + 1, rtol=1e-5)


def test_an_extensions_pass_is_named_in_text_and_can_be_left_out():
    extensions = [lm.Extension(passes=[note := Note()])]
    pipeline = DEFAULT.with_extensions(extensions)
    assert names(lm.Pipeline.parse(str(pipeline), extensions)) == names(pipeline)
    lm.compile(LAYER, pipeline=pipeline.without(note.name), extensions=extensions)
    assert not note.seen


def test_export_explain_and_the_tuner_honour_it(tmp_path):
    pipeline = DEFAULT.insert(note := Note(), after="graph-fuse").without("loop-expand-math")
    program = lm.compile(LAYER, pipeline=pipeline)
    program.export(tmp_path, name="layer")
    assert len(note.seen) == 2 and "expf" in (tmp_path / "layer.ll").read_text()
    lm.tune(LAYER, seconds=0, records=tmp_path / "records.json", pipeline=pipeline)
    assert len(note.seen) > 2
    (source := tmp_path / "a.mlir").write_text(program.ir("graph"))
    text = DEFAULT.without("graph-pad")
    assert status(f"lamina explain {source} --pipeline '{text}' -o {tmp_path}/a.html") == 0
    page = (tmp_path / "a.html").read_text()
    assert json.dumps("graph-fuse") in page and "graph-pad" not in page


def test_the_cache_tells_pipelines_apart_and_skips_unknown_passes():
    def key(pipeline):
        options = CompileOptions(toolchain=Toolchain(pipeline=pipeline))
        return cache_key(prepare(LAYER, options), options.toolchain)

    class Printed(Note):
        fingerprint = "1"

    assert key(None) == key(DEFAULT) == key(str(DEFAULT)) != key(DEFAULT.without("graph-fuse"))
    assert key(DEFAULT.insert(Note(), after="graph-fuse")) is None
    assert key(DEFAULT.insert(Printed(), after="graph-fuse")) not in (None, key(None))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda x: x.insert(Note(), after="graph-fold"),
            "ambiguous.*'graph-fold#1' or 'graph-fold#2'",
        ),
        (lambda x: x.insert(Note(), after="graph-fold#3"), "graph-fold runs 2 time"),
        (lambda x: x.without("graph-fuze"), "did you mean 'graph-fuse'"),
        (lambda x: x.insert(Note()), "either before= or after="),
        (lambda x: x.insert(print, after="graph-fuse"), "is not a pass"),
        (lambda x: x.insert(Note(), after="graph-fuse", on="arm"), "on= takes one of cpu, gpu"),
        (lambda x: x.without("lamina-end#2"), "a whole pipeline has lamina-end"),
        (lambda x: [x], "pipeline takes an lm.Pipeline"),
    ],
)
def test_a_wrong_change(change, message):
    with pytest.raises(lm.CompileError, match=message):
        lm.compile(LAYER, pipeline=change(DEFAULT))


@irdl_op_definition
class TwiceOp(IRDLOperation):
    name = "mine.twice"

    x = operand_def()
    result = result_def()


class LowerTwice(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: TwiceOp, rewriter):
        authoring.replace_with(op, lambda x: x + x, rewriter)


class Again(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: TwiceOp, rewriter):
        rewriter.replace(op, op.clone())


class Breaks(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: TwiceOp, rewriter):
        rewriter.replace(op, arith.ConstantOp.from_int_and_width(1, 32))


@lm.graph
def doubled(x: f32[N]):
    return -authoring.apply_op(lambda x: TwiceOp.create(operands=[x], result_types=[x.type]), x)


def mine(rule=None, **anchor):
    passes = [lm.PipelineStep(authoring.pattern_pass("mine-lower", rule), **anchor)] if rule else []
    return [lm.Extension(name="mine", dialects=[Dialect("mine", [TwiceOp])], passes=passes)]


@pytest.mark.parametrize(
    ("extensions", "message"),
    [
        (
            mine(),
            "in loop-bufferize: mine.twice has no buffer form.*extension mine, and no pass",
        ),
        (
            mine(LowerTwice(), after="loop-bufferize"),
            "mine.twice.*extension mine, whose pass mine-lower runs too late",
        ),
        (
            mine(LowerTwice(), after="graph-fuse"),
            "extension mine, in mine-lower: graph.apply comes too late, since graph-expand",
        ),
        (
            mine(Again(), after="graph-simplify"),
            "extension mine, in mine-lower: the pattern Again never settles.*mine.twice",
        ),
        (
            mine(Breaks(), after="graph-simplify"),
            "extension mine, in mine-lower: graph.apply: operand",
        ),
    ],
)
def test_an_authors_mistake_names_the_op_the_pass_and_the_extension(extensions, message):
    with pytest.raises(lm.CompileError, match=rf"test_pipeline.py:\d+: .*{message}"):
        lm.compile(doubled, extensions=extensions)


def test_an_extensions_ambiguous_anchor_is_reported_and_means_the_first_run():
    with pytest.warns(match="extension mine: the anchor 'graph-fold' is ambiguous.*mine-lower"):
        program = lm.compile(doubled, extensions=mine(LowerTwice(), after="graph-fold"))
    assert program(np.float32([3])) == -6


def test_an_op_of_no_extension_is_never_cached():
    options = CompileOptions()
    assert cache_key(prepare(doubled, options), options.toolchain) is None


def walking(rule):
    @dataclass(frozen=True)
    class Walk(ModulePass):
        name = "walk"

        def apply(self, ctx, op):
            PatternRewriteWalker(rule).rewrite_module(op)

    return DEFAULT.insert(Walk(), after="graph-simplify")


def test_a_pattern_is_an_xdsl_rewrite_pattern():
    a, b, c = pattern.wildcard(), pattern.wildcard(), pattern.wildcard()
    products = pattern.op("add", pattern.op("matmul", a, b), pattern.op("matmul", a, c))
    graph = as_graph(lambda x, y: x @ y + x @ x, f32[3, 3], f32[3, 3])
    program = lm.compile(
        graph, pipeline=walking(pattern.rewriter(products, lambda a, b, c: a @ (b + c)))
    )
    x, y = X[:, :3], X[:, 3:]
    assert program.ir("graph").count('"matmul"') == 1
    assert_allclose(program(x, y), x @ y + x @ x, rtol=1e-5)
    with pytest.raises(lm.CompileError, match=r"the pass walk: .*never settles"):
        lm.compile(
            graph, pipeline=walking(pattern.rewriter(pattern.op("add", a, b), lambda a, b: b + a))
        )
