"""IR and programs that earlier releases wrote, which between them hold every op and attribute.

Each archive has one version's files, and the `sources.py` that they were compiled from. A file is
named `program[-options].stage[.generic].mlir`, where the stage may be a pass. They never change.
"""

import platform
import shutil
import zipfile
from pathlib import Path

import gpus
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lamina as lm
from lamina.dialects.modules import module_text, parse_module, verify
from lamina.driver.toolchain import Toolchain
from lamina.support.targets import resolve_target

ARCHIVES = sorted((Path(__file__).parents[1] / "fixtures").glob("v*-stages.zip"))
FILES = [name for archive in ARCHIVES for name in zipfile.ZipFile(archive).namelist()]
TEXTS = [name for name in FILES if name.endswith(".mlir") and ".generic." not in name]

X = np.linspace(-3, 2, 18, dtype=np.float32).reshape(3, 6)
W = np.arange(48).reshape(6, 8) / 8
AT = np.int64([2, 0, 2, 1])


def layers(program):
    scores = np.exp(np.pad(X[AT] @ W, ((0, 0), (1, 0))) / 8)
    assert_allclose(program(x=X, rows=AT), scores / scores.sum(1, keepdims=True), rtol=1e-5)
    with pytest.raises(lm.InputError, match="out of range"):
        program(X, AT + 1)


def scalars(program):
    x, counts, data = X.ravel(), np.arange(18, dtype=np.uint32) ** 7, np.uint8([range(248, 256)])
    mixed = np.where(x < 0, np.fmod(x, 0.75), counts) + np.sin(x)
    results = program(x, counts, data)
    assert_allclose(results[0], mixed, rtol=1e-5)
    assert_allclose(results[1], mixed[counts % 2].reshape(2, -1).T, rtol=1e-5)
    assert_array_equal(results[2], data @ np.arange(-16, 16).reshape(8, 4))
    with pytest.raises(lm.InputError, match="even size"):
        program(x[1:], counts[1:], data)


def control(program):
    running, sums = program(np.float32([8, 4]))
    assert (running.tolist(), sums.tolist()) == ([1, 1.5], [24, 6, 3])


def kernels(program):
    a, expected = X.copy(), X.copy()
    expected[:2, 1] += 10
    assert program(a, -2) == (1 + 4 + 3, pytest.approx(4))
    assert_array_equal(a, expected)
    with pytest.raises(lm.InputError, match="n is negative"):
        program(a, 2)


def dense(program):
    for x in (X, X[2:]):
        assert_allclose(program(x=x), np.maximum(x @ W + 1, 0), rtol=1e-5)


def rows(program):
    assert_allclose(program(X, AT), (X[AT] @ W).sum(1).cumsum(), rtol=1e-5)


def heaps(program):
    assert program(np.float32([1, 2, 4]), 1000) == 7


def constants(program):
    product, nans, threes = program(X, np.int64([1, 0]))
    assert_allclose(product, X @ W, rtol=1e-5)
    assert (nans.view(np.uint32).tolist(), threes.tolist()) == ([0x7FC00001, 0xFFC00000], [3, 3])


def halves(program):
    x, y = X.astype(np.float16), X.astype(lm.bf16.numpy)
    padded, scaled, bits = program(x, y)
    assert_array_equal(padded, np.pad(x, 1, constant_values=-np.inf), strict=True)
    assert_array_equal(scaled, (y * y).astype(np.float16) * x[0, 1], strict=True)
    assert_array_equal(bits, x.view(np.int16).T + 1, strict=True)


CHECKS = {
    x.__name__: x
    for x in (layers, scalars, control, kernels, dense, rows, heaps, constants, halves)
}

on_x86_linux = pytest.mark.skipif(
    (platform.system(), platform.machine()) != ("Linux", "x86_64"), reason="it is for x86-64 Linux"
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    for archive in ARCHIVES:
        shutil.unpack_archive(archive, folder)
    return folder


@on_x86_linux
@pytest.mark.parametrize("name", TEXTS)
def test_it_compiles_and_gives_numpys_result(name, folder, monkeypatch):
    monkeypatch.delenv("LAMINA_VERIFY_EACH")  # which would take most of the time
    program, _, option = Path(name).name.split(".")[0].partition("-")
    if option in gpus.TARGETS:
        gpus.driver_for(option)
    if option in ("c", "device") and not shutil.which("cc"):
        pytest.skip("it needs a C compiler")
    compiled = lm.compile(folder / name, backends=["c"] if option == "c" else [])
    if compiled._image.target.needed_features - resolve_target().enabled_features:
        pytest.skip("its host code is for an AMD CPU")
    CHECKS[program](compiled)


@pytest.mark.parametrize("name", TEXTS)
def test_the_generic_form_is_the_same_module(name, folder):
    context, texts = Toolchain().context, set()
    for path in (folder / name, (folder / name).with_suffix(".generic.mlir")):
        verify(module := parse_module(path.read_text("utf-8"), name, path.parent, context))
        texts.add(module_text(module))
    assert len(texts) == 1


@on_x86_linux
@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_saved_program_with_externs_and_recursion(version, folder):
    """Only the later one's signature has `extern_names` and `stack_bytes`."""
    path = folder / version / "kernels.lam"
    assert (b'"extern_names"' in path.read_bytes()) == (version == "v2")
    kernels(lm.load(path))
