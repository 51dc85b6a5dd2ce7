"""Random programs of upstream MLIR, in several forms, beside `mlir-runner`.

`make fuzz` runs many. Each seed is compiled in one form on tensors, and in one on buffers.
"""

import functools
import os

import pytest
from lowerings import lowered
from mlir_runner import (
    ON_TENSORS,
    assert_same,
    lamina_results,
    mlir_opt,
    mlir_results,
    needs_mlir,
)
from random_linalg import Program

pytestmark = needs_mlir

FIRST = int(os.environ.get("LAMINA_FUZZ_FROM", "0"))
SEEDS = range(FIRST, FIRST + int(os.environ.get("LAMINA_FUZZ", "8")))


@functools.cache
def expected_of(seed):
    program = Program(seed)
    try:
        return program, mlir_results(program.text, program.inputs)
    except AssertionError as error:
        if "mlir-opt-22 failed" not in str(error):
            raise
        mlir_opt(program.text)  # which shows that the program is valid
        pytest.skip("MLIR's own lowering fails on this program")


def check(seed, forms):
    program, expected = expected_of(seed)
    flags = list(forms.values())[seed % len(forms)]
    assert_same(lamina_results(mlir_opt(program.text, *flags), program.inputs), expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program_on_tensors(seed):
    check(seed, ON_TENSORS)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program_on_buffers(seed):
    program, expected = expected_of(seed)
    assert_same(lamina_results(lowered(program.text, seed), program.inputs), expected)
