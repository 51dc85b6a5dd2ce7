"""`lamina` and `lamina-opt`, as a user types them."""

import shlex

import numpy as np
import pytest
from graphs import assert_same, random_array
from onnx_models import dense_layer

from lamina.tools import cli, opt

X = random_array((3, 16))
(EXPECTED,) = dense_layer().expected({"x": X})


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dense_layer().save("model.onnx")
    np.save("x.npy", np.asfortranarray(X))
    np.savez("all.npz", x=X.astype(">f4"))


def status(line):
    tool, *arguments = shlex.split(line)
    return {"lamina": cli, "lamina-opt": opt}[tool].main(arguments)


@pytest.mark.parametrize("given", ["x=x.npy", "x.npy", "all.npz"])
def test_run(given):
    assert status(f"lamina run model.onnx --input {given} -o out.npz") == 0
    with np.load("out.npz") as results:
        assert_same(results["Relu2_0"], EXPECTED)


def test_run_on_random_inputs(capsys):
    assert status("lamina run model.onnx --size batch=5") == 0
    assert "float32 [5, 40]" in capsys.readouterr().out


def test_compile_and_then_run_and_bench(capsys):
    assert status("lamina compile model.onnx --size batch=3") == 0
    assert status("lamina run model.lam --input x.npy -o out.npy") == 0
    assert_same(np.load("out.npy"), EXPECTED)
    assert status("lamina bench model.lam --seconds 0") == 0
    assert "median" in capsys.readouterr().out


def test_export_with_llvm_flags(capsys, tmp_path):
    line = "lamina export model.onnx -o out --name net --target aarch64-linux-gnu -O1 --unroll 2"
    assert status(f"{line} --no-loop-vectorize --features=+dotprod --llvm=-enable-misched=0") == 0
    assert capsys.readouterr().out.split() == [f"out/net.{x}" for x in ("h", "o", "s", "ll")]
    assert "fmla" in (tmp_path / "out" / "net.s").read_text()


def test_run_gives_a_value_by_name(capsys):
    assert status("lamina run model.onnx --value MatMul0_0 --backend c") == 0
    assert capsys.readouterr().out.startswith("MatMul0_0: float32 [1, 40]")


def test_opt_writes_a_side_file_beside_its_output(tmp_path):
    (tmp_path / "stage").mkdir()
    assert status("lamina-opt model.onnx -p lamina-lower{to=loop} -o stage/a.mlir") == 0
    (tmp_path / "stage").rename("moved")
    assert status("lamina run moved/a.mlir --input x.npy -o out.npy") == 0
    assert_same(np.load("out.npy"), EXPECTED)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("lamina run nothing.onnx", "nothing.onnx: cannot read the file"),
        ("lamina run x.npy", "x.npy: the file is not an ONNX model"),
        ("lamina run model.onnx --input y=x.npy", "there is no input named 'y'"),
        ("lamina run model.onnx --input x=model.onnx", "not a .npy or .npz file"),
        ("lamina run model.onnx --size rows=2", "there is no size named 'rows'"),
        ("lamina run model.onnx -o missing/out.npz", "cannot write the file"),
        ("lamina compile model.onnx --target vax", "unknown target 'vax'"),
        ("lamina export model.onnx -o out --target x86_64-mars", "unknown target 'x86_64-mars'"),
        ("lamina export model.onnx -o out --name a.b", "is not a C identifier"),
        ("lamina explain model.onnx -o missing/a.html", "cannot write the file"),
        ("lamina run model.onnx --llvm=-warp", "there is no LLVM option named 'warp'"),
        ("lamina-opt nothing.mlir", "nothing.mlir: cannot read the file"),
        ("lamina-opt model.onnx -p polish -o out.mlir", "polish"),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(line, message, capsys, tmp_path):
    before = set(tmp_path.iterdir())
    assert status(line) == 1
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert set(tmp_path.iterdir()) == before
