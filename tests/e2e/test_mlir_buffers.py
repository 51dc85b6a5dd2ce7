"""Upstream MLIR on memrefs: hand-written programs beside NumPy, and what is refused."""

import copy
import shutil
import subprocess

import numpy as np
import pytest
from buffer_programs import CASES
from numpy.testing import assert_array_equal

import lamina as lm

needs_mlir = pytest.mark.skipif(not shutil.which("mlir-opt-22"), reason="it needs mlir-22-tools")

TO_BLOCKS = (
    *("--convert-linalg-to-loops", "--expand-strided-metadata", "--affine-expand-index-ops"),
    *("--lower-affine", "--convert-scf-to-cf", "--canonicalize", "--mlir-print-op-generic"),
)


@pytest.fixture
def compiled(tmp_path):
    def compile_text(text, *passes, **options):
        if passes:
            run = subprocess.run(
                ["mlir-opt-22", *passes], input=text, text=True, capture_output=True
            )
            assert not run.returncode, run.stderr
            text = run.stdout
        (path := tmp_path / "program.mlir").write_text(text)
        return lm.compile(path, **options)

    return compile_text


def check(program, case):
    for arguments in case.calls:
        ours, theirs = copy.deepcopy(arguments), copy.deepcopy(arguments)
        found, wanted = program(*ours), case.reference(*theirs)
        results = [x if isinstance(x, tuple) else (x,) for x in (found, wanted)]
        for a, b in zip((*ours, *results[0]), (*theirs, *results[1]), strict=True):
            assert np.shape(a) == np.shape(b)
            assert_array_equal(a, b)


@pytest.mark.parametrize("name", CASES)
def test_a_program_agrees_with_numpy(compiled, name):
    check(compiled(CASES[name].text), CASES[name])


@needs_mlir
@pytest.mark.parametrize("name", CASES)
def test_a_program_agrees_once_it_is_lowered_to_blocks(compiled, name):
    check(compiled(CASES[name].text, *TO_BLOCKS), CASES[name])
