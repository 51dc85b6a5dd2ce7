"""A slice of JAX's harnesses: the middle one of some groups. `make jax-harnesses` runs them all."""

import pytest

pytest.importorskip("jax")
pytest.importorskip("absl")

from jax_harnesses import harnesses, outcome, sample

AGREE = """
    atan2 bitcast_convert_type cbrt clamp concatenate conv_general_dilated cummin div
    dot_general dynamic_slice dynamic_update_slice erf_inv gather integer_pow iota lu nextafter pad
    population_count reduce reduce_precision reduce_window_add reduce_window_max rev
    rng_bit_generator round scatter scatter_max select_and_gather_add
    select_n shift_right_logical sign slice triangular_solve
"""
EXPECTED = {
    **dict.fromkeys(AGREE.split(), "agrees"),
    "lgamma": "rounds",  # XLA's is less exact
    **dict.fromkeys(["complex", "eig", "eigh", "fft", "svd", "tridiagonal_solve"], "refused"),
}


@pytest.mark.parametrize("group", EXPECTED)
def test_a_harness(group):
    (name,) = (name for name in sample(1) if harnesses()[name].group_name == group)
    verdict, reason = outcome(name, {})
    assert verdict == EXPECTED[group], reason
