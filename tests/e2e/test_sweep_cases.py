"""The benchmark's sweep covers every operator that the importer converts."""

import importlib
from pathlib import Path

from lamina.frontends.onnx.table import CONVERTERS


def test_each_converted_operator_has_a_case_or_a_reason(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    table = importlib.import_module("sweep_cases")
    covered = {kind for case in table.CASES for kind in case.kinds}
    left_out = {kind for kinds in table.LEFT_OUT.values() for kind in kinds}
    assert set(CONVERTERS) - covered <= left_out <= set(CONVERTERS)
    assert left_out.isdisjoint(case.node.kind for case in table.CASES)
    assert len({case.name for case in table.CASES}) == len(table.CASES)
