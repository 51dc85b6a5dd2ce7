"""Compiles a random kernel, and compares its calls with those of the same function in Python."""

import runpy

import numpy as np
import pytest
from random_kernels import EndlessError, Generator, oracle

import lamina as lm

CALLS, FENCE = 40, 16
FAILURES = (IndexError, OverflowError)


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


def compile_some(seed, folder, **options):
    """A seed's first kernel with nothing in it that is sure to fail."""
    for attempt in range(20):
        generator, path = Generator(f"{seed}.{attempt}"), folder / f"kernel{attempt}.py"
        path.write_text(generator.source)
        print(generator.source)
        try:
            kernel = lm.kernel(runpy.run_path(str(path))["kernel"])
            return generator, lm.compile(kernel, **options)
        except lm.CompileError as error:
            if not any(x in error.message for x in ("range for axis", "does not fit", "by zero")):
                raise
    pytest.fail("every kernel was refused")


def require_what_python_does(generator, program, other=None):
    """The `other` program, if there is one, must fail with the same words."""
    python = oracle(generator.source)
    for _ in range(CALLS):
        arguments = generator.arguments()
        failure, expected = outcome(python, arguments, (*FAILURES, EndlessError))
        if isinstance(failure, EndlessError):
            continue
        error, actual = outcome(program, arguments, lm.InputError)
        if other:
            assert str(outcome(other, arguments, lm.InputError)[0]) == str(error), arguments
        if error and "a range's bound passes 64 bits" in error.message:
            continue
        assert bool(error) == bool(failure), (error, failure, arguments)
        assert actual == expected, (error, arguments)
