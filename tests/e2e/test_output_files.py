"""No output replaces an input, a failed write leaves the old files, and permissions stay."""

import errno
import os
import runpy
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from commands import contents, status
from graphs import assert_same, random_array
from onnx_models import dense_layer

import lamina as lm
from lamina.support import files

X = random_array((3, 16))
RECORDS = Path(__file__).parents[1] / "fixtures" / "v1-tuning.json"


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(dense_layer().model(), "model.onnx", save_as_external_data=True, location="model.bin")
    np.save("x.npy", X)
    shutil.copy(RECORDS, "records.json")
    os.symlink("model.onnx", "soft")
    os.link("x.npy", "hard")
    assert status("lamina-opt model.onnx -o a.mlir") == 0


@pytest.mark.parametrize(
    "line",
    [
        *(f"{x} model.onnx -o model.onnx" for x in ("lamina compile", "lamina run", "lamina-opt")),
        "lamina explain model.onnx -o model.bin",
        "lamina compile model.onnx -o soft",
        "lamina run soft -o ./model.bin",
        "lamina run model.onnx --input x.npy -o hard",
        "lamina compile model.onnx --constant x=x.npy -o x.npy",
        "lamina compile model.onnx --schedule records.json -o records.json",
        "lamina compile a.mlir -o a.mlir.weights",
        "lamina export model.onnx -o . --name model --value MatMul0_0 --threads 1",
        "lamina-opt model.onnx -o model.bin",
        "lamina-opt a.mlir -o a.mlir.weights",
        "lamina-opt a.mlir -t ll -o a.mlir",
    ],
)
def test_a_command_does_not_replace_what_it_read(line, capsys, monkeypatch):
    monkeypatch.setattr("lamina.backends.llvm.embedding._MAX_TEXT_BYTES", 0)
    before = contents()
    assert status(line) == 1
    assert "would replace the input" in capsys.readouterr().err
    assert contents() == before


def test_a_saved_program_is_an_input_too(capsys):
    assert status("lamina compile model.onnx") == 0
    assert status("lamina run model.lam -o model.lam") == 1
    assert "would replace the input" in capsys.readouterr().err


@pytest.mark.parametrize("path", ["model.onnx", "model.bin", "records.json"])
def test_save_does_not_replace_what_the_compile_read(path, tmp_path, monkeypatch):
    program, before = lm.compile("model.onnx", schedule="records.json"), contents()
    monkeypatch.chdir("/")
    with pytest.raises(lm.InputError, match="would replace the input"):
        program.save(tmp_path / path)
    assert contents(tmp_path) == before


def test_save_does_not_replace_a_kernels_source():
    source = "import lamina as lm\n@lm.kernel\ndef clear(a: lm.f32[2]):\n    a[0] = 0\n"
    Path("mine.py").write_text(source)
    with pytest.raises(lm.InputError, match="would replace the input"):
        lm.compile(runpy.run_path("mine.py")["clear"]).save("mine.py")


def test_ir_is_rewritten_in_place_with_its_side_file():
    assert status("lamina-opt a.mlir -p lamina-lower{to=device} -o a.mlir") == 0
    assert_same(lm.compile("a.mlir")(X), dense_layer().expected({"x": X})[0])


def test_a_side_file_replaces_neither_an_input_nor_another_kind_of_file(capsys):
    shutil.copy("a.mlir", "copy.mlir")
    Path("net.weights").write_text("another tool's")
    before = contents()
    assert status("lamina-opt copy.mlir -p lamina-lower{to=loop} -o a.mlir") == 1
    assert status("lamina-opt a.mlir -o net") == 1
    assert "net.weights: cannot replace the file" in capsys.readouterr().err
    assert contents() == before


@pytest.mark.parametrize("full", ["a.mlir", "a.mlir.weights"])
def test_a_full_disk_leaves_the_old_text_and_weights(full, monkeypatch, capsys):
    dense_layer(seed=7).save("other.onnx")
    before, real = contents(), files.Draft.open

    def opening(draft):
        if draft.target.name == full:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return real(draft)

    monkeypatch.setattr(files.Draft, "open", opening)
    assert status("lamina-opt other.onnx -o a.mlir") == 1
    assert f"{full}: cannot write the file: No space left" in capsys.readouterr().err
    assert contents() == before


def test_text_beside_another_modules_weights_is_refused():
    dense_layer(seed=7).save("other.onnx")
    assert status("lamina-opt other.onnx -o b.mlir") == 0
    os.replace("b.mlir.weights", "a.mlir.weights")
    with pytest.raises(lm.CompileError, match="has no constant"):
        lm.compile("a.mlir")


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o440])
@pytest.mark.parametrize(
    ("line", "path"),
    [
        ("lamina compile model.onnx", "model.lam"),
        ("lamina run model.onnx -o y.npz", "y.npz"),
        ("lamina-opt model.onnx -o b.mlir", "b.mlir.weights"),
    ],
)
def test_an_output_keeps_its_mode(line, path, mode):
    assert status(line) == 0
    os.chmod(path, mode)
    assert status(line) == 0
    assert stat.S_IMODE(os.stat(path).st_mode) == mode


def command(*words, **streams):
    tool = Path(sys.executable).with_name("lamina")
    return subprocess.run([tool, *words], stderr=subprocess.PIPE, **streams)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no /dev/full")
def test_a_full_standard_output_is_named():
    lm.compile("model.onnx").save("model.lam")
    with open("/dev/full", "w") as full:
        done = command("run", "model.lam", "--input", "x.npy", stdout=full)
    message = b"lamina: error: cannot write to standard output: No space left on device\n"
    assert (done.returncode, done.stderr) == (1, message)


def test_arrays_pass_through_pipes():
    lm.compile("model.onnx").save("model.lam")
    words = "run", "model.lam", "--input", "/dev/stdin", "-o", "/dev/stdout"
    done = command(*words, input=Path("x.npy").read_bytes(), stdout=subprocess.PIPE)
    assert b"float32 [3, 40]" in done.stderr and b"float32 [3, 40]" not in done.stdout
    Path("y.npz").write_bytes(done.stdout)
    with np.load("y.npz") as results:
        assert_same(results["Relu2_0"], dense_layer().expected({"x": X})[0])


def test_ir_is_printed_in_utf_8_in_any_locale():
    Path("b.mlir").write_text(Path("a.mlir").read_text().replace("batch", '"été"'), "utf-8")
    tool = Path(sys.executable).with_name("lamina-opt")
    environment = os.environ | {"PYTHONIOENCODING": "latin-1"}
    assert '"été"'.encode() in subprocess.check_output([tool, "b.mlir"], env=environment)


def test_a_descriptor_that_is_a_log_keeps_what_it_holds(tmp_path):
    (log := tmp_path / "log").write_bytes(b"first ")
    with log.open("ab") as opened, files.replacing(Path(f"/dev/fd/{opened.fileno()}")) as file:
        file.write(b"second")
    assert log.read_bytes() == b"first second"
