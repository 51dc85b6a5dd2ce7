"""Random kernels beside the same function, run by Python on NumPy arrays."""

import os

import pytest
from kernel_trials import compile_some, require_what_python_does

FIRST = int(os.environ.get("LAMINA_FUZZ_FROM", "0"))
SEEDS = range(FIRST, FIRST + int(os.environ.get("LAMINA_FUZZ", "24")))


@pytest.fixture(autouse=True)
def verify_only_each_phase(monkeypatch):
    """Verifying after every pass would take most of a seed's time."""
    monkeypatch.delenv("LAMINA_VERIFY_EACH")


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_kernel_does_what_python_does(seed, tmp_path):
    require_what_python_does(*compile_some(seed, tmp_path))
