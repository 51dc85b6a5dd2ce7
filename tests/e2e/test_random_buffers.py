"""Random programs on memrefs that overlap, with random graphs of blocks, beside NumPy."""

import os

import numpy as np
import pytest
from mlir_runner import compile_text
from numpy.testing import assert_array_equal
from random_buffers import Program

import lamina as lm

FIRST = int(os.environ.get("LAMINA_FUZZ_FROM", "0"))
SEEDS = range(FIRST, FIRST + int(os.environ.get("LAMINA_FUZZ", "3")))
MARGIN = 16
"""Elements around each array, which a stray store would change."""


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program_on_overlapping_memrefs(seed):
    source, data = Program(seed), np.random.default_rng(seed)
    program = compile_text(source.text)
    for _ in range(20):
        ours = [data.integers(-9, 9, 2 * MARGIN + data.choice([0, 1, 5, 9, 12, 40])) for _ in "xy"]
        theirs, numbers = [x.copy() for x in ours], data.integers(-3, 9, 2).tolist()
        inner = [[x[MARGIN:-MARGIN] for x in arrays] for arrays in (ours, theirs)]
        try:
            with np.errstate(over="ignore"):
                wanted = source.run(*inner[1], *numbers)
        except IndexError:
            with pytest.raises(lm.InputError):
                program(*inner[0], *numbers)
            for x, y in zip(*inner, strict=True):
                x[:] = y  # a failed call leaves them partly written
        else:
            assert program(*inner[0], *numbers) == wanted
        for x, y in zip(ours, theirs, strict=True):
            assert_array_equal(x, y)
