"""A program that follows the first release's manual still works. The archive holds that manual."""

import re
import runpy
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from commands import status
from graphs import random_array
from onnx_models import Net

import lamina as lm
from lamina.passes import extensions
from lamina.passes.running import PASSES

ROOT = Path(__file__).parents[2]
ARCHIVE = ROOT / "tests" / "fixtures" / "v1-manual.zip"
with zipfile.ZipFile(ARCHIVE) as archive:
    RELEASED = {name: archive.read(name).decode() for name in archive.namelist()}
PAGES = [name for name in RELEASED if name.endswith(".md")]
EXAMPLES = [
    f"examples/{name}.py"
    for name in ("block_cholesky", "schedule_matmul", "transformer_block", "accelerator/offload")
]


def blocks(text, language):
    return "\n".join(re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL))


def python_in(name, text):
    return blocks(text, "python") if name.endswith(".md") else text


def commands_in(page):
    lines = (line.partition("  #")[0] for line in blocks(RELEASED[page], "sh").splitlines())
    return [line for line in lines if line.startswith("lamina")]


@pytest.fixture
def manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("LAMINA_VERIFY_EACH")  # which would take most of the time
    shutil.unpack_archive(ARCHIVE)


@pytest.mark.parametrize("name", [x for x in PAGES + EXAMPLES if python_in(x, RELEASED[x])])
def test_its_python_runs(name, manual):
    script, current = python_in(name, RELEASED[name]), ROOT / name
    if current.exists() and python_in(name, current.read_text()) == script:
        pytest.skip("test_docs.py runs the very same text")
    (path := Path(name).with_suffix(".py")).write_text(script)
    assert runpy.run_path(str(path), run_name="__main__")


@pytest.mark.parametrize("page", [page for page in PAGES if commands_in(page)])
def test_its_commands_run(page, manual, monkeypatch):
    monkeypatch.setenv("LAMINA_CACHE_DIR", "cache")  # where the tuner leaves its records
    net = Net()
    net.output("Relu", net.input("x", ["batch", "length"]))
    net.save("model.onnx")
    np.save("x.npy", random_array((2, 3)))
    for line in commands_in(page):
        is_timed = line.split()[1] in ("bench", "tune")
        assert status(f"{line} --seconds 0.1" if is_timed else line) == 0, line


def test_its_package_with_a_dialect_works(manual, monkeypatch):
    extension = runpy.run_path("examples/norms/lamina_norms.py")["EXTENSION"]
    monkeypatch.setattr(extensions, "installed_extensions", lambda: (extension,))
    x = random_array((3, 8))
    expected = x / np.sqrt((x * x).mean(1, keepdims=True) + 0.5)
    np.testing.assert_allclose(lm.compile("examples/norms/tests/lower.mlir")(x), expected, 1e-5)


def test_its_passes_keep_their_names():
    """An extension's step, or a command line, may name any of them."""
    table = RELEASED["docs/architecture.md"].partition("## Passes")[2].partition("##")[0]
    names = re.findall(r"^\| `([\w-]+)`", table, re.MULTILINE)
    assert len(names) > 30
    assert set(names) - set(PASSES) == set()


def test_its_operators_and_public_names_exist():
    table = RELEASED["docs/operators.md"].partition("| Family |")[2].partition("\n\n")[0]
    operators = " ".join(re.findall("`(.*?)`", table)).split()
    public = set(re.findall(r"\blm\.(\w+)", " ".join(RELEASED.values())))
    assert len(operators) > 100
    assert [name for name in operators if not hasattr(lm.ops, name)] == []
    assert [name for name in public if not hasattr(lm, name)] == []
