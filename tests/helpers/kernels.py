"""Runs one Python function both as a kernel and as it is, and compares all that it does."""

import runpy

import numpy as np
from graphs import as_tuple, assert_same

import lamina as lm


def agree(function, *cases, **options):
    """Each case is a tuple of arguments."""
    program = lm.compile(lm.kernel(function), threads=2, **options)
    for case in cases:
        ours, theirs = (
            [x.copy() if isinstance(x, np.ndarray) else x for x in case] for _ in range(2)
        )
        actual, expected = program(*ours), function(*theirs)
        if expected is not None:
            for a, b in zip(as_tuple(actual), as_tuple(expected), strict=True):
                assert_same(np.asarray(a), np.asarray(b, a.dtype), f"the result of {case}")
        for position, (a, b) in enumerate(zip(ours, theirs, strict=True)):
            assert_same(np.asarray(a), np.asarray(b), f"argument {position} of {case}")
    return program


def defined(folder, *lines, name="kernel"):
    """A function that is written out in a file, after the usual imports."""
    head = [
        "import numpy as np",
        "import lamina as lm",
        "from lamina import i64",
        "N = lm.dim('N')",
    ]
    path = folder / f"{name}.py"
    path.write_text("\n".join([*head, *lines, ""]))
    return runpy.run_path(str(path))[name]


def matches_python(kernel, *cases, reference=None):
    """Calls a kernel on each tuple of arguments, and compares all with `lm.interpret`'s outcome."""
    for case in cases:
        outcomes = []
        for function in (kernel, reference or lm.interpret(kernel)):
            arguments = [x.copy() if isinstance(x, np.ndarray) else x for x in case]
            result = function(*arguments)
            outcomes.append([*(() if result is None else as_tuple(result)), *arguments])
        for position, (a, b) in enumerate(zip(*outcomes, strict=True)):
            if isinstance(b, np.ndarray | np.generic | int | float):
                expected = np.asarray(b, None if isinstance(b, np.ndarray) else np.asarray(a).dtype)
                assert_same(np.asarray(a), expected, f"value {position} of {case}")
