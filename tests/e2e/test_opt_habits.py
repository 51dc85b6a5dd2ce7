"""`lamina-opt`, used as `mlir-opt` is."""

import io
import re
import sys
from pathlib import Path

import pytest
from commands import status

LAYER = (Path(__file__).parents[2] / "examples" / "layer.mlir").read_text()
BAD = """loop.func @f() {{
  {}
  loop.call @g() {}
  {}
}}
"""
CRASHING = """
from xdsl.passes import ModulePass
import lamina as lm

class Crash(ModulePass):
    name = "crash"

    def apply(self, ctx, op):
        {}["oh"]

EXTENSION = lm.Extension(passes=[lm.PipelineStep(Crash(), after="graph-fuse")])
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.mlir").write_text(LAYER)


def printed(line, capsys):
    assert status(f"lamina-opt {line}") == 0
    return capsys.readouterr()


def test_a_dash_is_standard_input_and_output(monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(LAYER.encode())))
    assert "graph.func" in printed("- -o -", capsys).out
    assert not Path("-").exists()


def test_version(capsys):
    with pytest.raises(SystemExit) as exit:
        status("lamina-opt --version")
    assert exit.value.code == 0
    assert re.match(r"lamina-opt \d", capsys.readouterr().out)


@pytest.mark.parametrize(
    "flags",
    [
        "--pass-pipeline='builtin.module(graph-expand, graph-group{chains=false})'",
        "-pass-pipeline 'graph-expand,graph-group{chains=false}'",
        "--graph-expand --graph-group=chains=false",
    ],
)
def test_ways_to_name_passes(flags, capsys):
    expected = printed("a.mlir -p 'graph-expand,graph-group{chains=false}'", capsys).out
    assert "graph.group" in expected
    assert printed(f"a.mlir {flags}", capsys).out == expected


def test_printing_and_timing(capsys):
    flags = "--mlir-print-op-generic --mlir-print-ir-after-all --mlir-timing"
    out, errors = printed(f"a.mlir -p graph-expand,graph-fuse {flags}", capsys)
    assert '"graph.compute"()' in out
    assert re.findall("// ----- after (.*)", errors) == ["graph-expand", "graph-fuse"]
    assert re.findall(r"\d%  (.*)", errors) == ["graph-expand", "graph-fuse", "Total"]


@pytest.mark.parametrize("phase", ["graph", "loop", "device", "llvm"])
def test_locations_survive_passes(phase, capsys):
    out = printed(f"a.mlir -p 'lamina-lower{{to={phase}}}' --mlir-print-debuginfo", capsys).out
    assert not [x for x in out.splitlines() if re.match(r"\s*%.* loc\(unknown\)$", x)]
    line = 1 + next(n for n, text in enumerate(LAYER.splitlines()) if '"matmul"' in text)
    work = {"graph": '"matmul"', "llvm": "llvm.fmuladd"}.get(phase, "math.fma")
    assert f'"a.mlir":{line}:' in next(x for x in out.splitlines() if work in x)


@pytest.mark.parametrize(
    ("comments", "problem"),
    [
        (("// expected-error @+1 {{no function @g}}", "", ""), None),
        (("// expected-error@below {{no function}}", "", ""), None),
        (("", "// expected-error {{no function}}", ""), None),
        (("", "", "// expected-error-re @above {{no f{{[a-z]+}} @g}}"), None),
        (("// CHECK: no function", "", ""), None),
        (("", "", ""), "unexpected error: b.mlir:3: loop.call"),
        (("// expected-error {{no function}}", "", ""), "b.mlir:2: the expected error was not"),
        (("", "// expected-error {{another}}", ""), "unexpected error"),
        (("", "// expected-error", ""), "needs its text"),
    ],
)
def test_expected_errors(comments, problem, capsys):
    Path("b.mlir").write_text(BAD.format(*comments))
    assert status("lamina-opt b.mlir --verify-diagnostics") == (1 if problem else 0)
    assert (problem or "") in capsys.readouterr().err


def test_an_expected_error_that_does_not_come(capsys):
    Path("b.mlir").write_text(f"{LAYER}// -----\n// expected-error @+1 {{{{oh}}}}\n{LAYER}")
    assert status("lamina-opt b.mlir -split-input-file -verify-diagnostics") == 1
    assert "the expected error was not produced" in capsys.readouterr().err


@pytest.mark.parametrize("flag", ["", "--mlir-pass-pipeline-crash-reproducer=kept.mlir"])
def test_a_crash_leaves_a_reproducer(flag, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    Path("mine.py").write_text(CRASHING)
    assert status(f"lamina-opt a.mlir --extension mine.py -p lamina-lower {flag}") == 1
    errors = capsys.readouterr().err
    assert "the extension mine, in crash raised KeyError" in errors
    path = re.search("its reproducer is (.*)", errors)[1]
    text = Path(path).read_text()
    assert text.startswith("// RUN: lamina-opt %s -p crash\n") and "graph.apply" not in text
    assert status(f"lamina-opt {path} --extension mine.py --run-reproducer") == 1
    assert "raised KeyError" in capsys.readouterr().err
