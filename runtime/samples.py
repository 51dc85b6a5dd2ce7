"""Made-up inputs, for timing a program."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ..support.errors import InputError, check_size_names
from ..support.sizes import evaluate
from .arguments import check_requirements
from .signature import Signature


def random_inputs(signature: Signature, sizes: Mapping[str, int]) -> dict[str, np.ndarray]:
    """Seeded random arguments for a program. A size that is not given is 1.

    Integers are 0 or 1, which suits indices and masks.
    """
    check_size_names(sizes, signature.symbols)
    values = dict.fromkeys(signature.symbols, 1) | dict(sizes)
    try:
        check_requirements(signature, values)
    except InputError as error:
        raise InputError(f"{error}; choose sizes with --size") from None
    generator, inputs = np.random.default_rng(0), {}
    for parameter in signature.inputs:
        shape = [evaluate(size, values) for size in parameter.spec.shape]
        dtype = parameter.spec.dtype
        try:
            floats = dtype.kind == "f"
            array = generator.standard_normal(shape) if floats else generator.integers(0, 2, shape)
        except (MemoryError, ValueError) as error:
            raise InputError(f"cannot make input {parameter.name!r} of {shape}: {error}") from None
        inputs[parameter.name] = np.asarray(array).astype(dtype.numpy)
    return inputs
