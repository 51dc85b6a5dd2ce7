"""Random kernels beside the same function, run by Python on NumPy arrays."""

import os
import runpy

import numpy as np
import pytest
from random_kernels import EndlessError, Generator, oracle

import lamina as lm

FIRST = int(os.environ.get("LAMINA_FUZZ_FROM", "0"))
SEEDS = range(FIRST, FIRST + int(os.environ.get("LAMINA_FUZZ", "24")))
CALLS, FENCE = 40, 16
FAILURES = (IndexError, OverflowError)


@pytest.fixture(autouse=True)
def verify_only_each_stage(monkeypatch):
    """Verifying after every pass would take most of a seed's time."""
    monkeypatch.delenv("LAMINA_VERIFY_EACH")


def fenced(arguments):
    """Copies, each array in the middle of a longer one. Also those longer ones."""
    copies, memories = list(arguments), []
    for position, array in enumerate(arguments):
        if isinstance(array, np.ndarray):
            memories.append(np.pad(array.reshape(-1), FENCE, constant_values=77))
            copies[position] = memories[-1][FENCE:-FENCE].reshape(array.shape)
    return copies, memories


def outcome(function, arguments, failures):
    """The error that a call raises, if any, and what it leaves in memory."""
    copies, memories = fenced(arguments)
    try:
        with np.errstate(all="ignore"):
            function(*copies)
    except failures as error:
        return error, [x.tolist() for x in memories]
    return None, [x.tolist() for x in memories]


def compile_some(seed, folder):
    """A seed's first kernel with nothing in it that is sure to fail."""
    for attempt in range(20):
        generator, path = Generator(f"{seed}.{attempt}"), folder / f"kernel{attempt}.py"
        path.write_text(generator.source)
        print(generator.source)
        try:
            return generator, lm.compile(lm.kernel(runpy.run_path(str(path))["kernel"]))
        except lm.CompileError as error:
            if not any(x in error.message for x in ("range for axis", "does not fit", "by zero")):
                raise
    pytest.fail("every kernel was refused")


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_kernel_does_what_python_does(seed, tmp_path):
    generator, program = compile_some(seed, tmp_path)
    python = oracle(generator.source)
    for _ in range(CALLS):
        arguments = generator.arguments()
        failure, expected = outcome(python, arguments, (*FAILURES, EndlessError))
        if isinstance(failure, EndlessError):
            continue
        error, actual = outcome(program, arguments, lm.InputError)
        if error and "a range's bound passes 64 bits" in error.message:
            continue
        assert bool(error) == bool(failure), (error, failure, arguments)
        assert actual == expected, (error, arguments)
