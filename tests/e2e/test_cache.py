"""The compile cache is keyed on all that changes the code, and never needed."""

import numpy as np
import pytest
from graphs import assert_same
from onnx_models import dense_layer

import lamina as lm
from lamina.driver import compile as driver


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("LAMINA_CACHE_DIR", str(tmp_path))
    return tmp_path / "programs"


def compile_and_check(seed=0, **options):
    net = dense_layer(seed)
    x = np.ones((2, 16), np.float32)
    assert_same(lm.compile(net.model(), **options)(x), net.expected({"x": x})[0])


def test_a_second_compile_runs_no_pass(monkeypatch):
    compile_and_check()
    monkeypatch.delattr(driver, "lower")
    compile_and_check()


def test_weights_threads_sizes_and_target_each_count(folder):
    compile_and_check(threads=1)
    compile_and_check(seed=5, threads=1)
    compile_and_check(threads=2)
    compile_and_check(threads=1, sizes={"batch": 2})
    lm.compile(dense_layer().model(), threads=1, target="aarch64-linux-gnu")
    assert len(list(folder.iterdir())) == 5


def test_a_damaged_entry_is_replaced(folder):
    compile_and_check()
    (entry,) = folder.iterdir()
    whole = entry.read_bytes()
    entry.write_bytes(whole[:-100])
    compile_and_check()
    assert entry.read_bytes() == whole


def test_a_folder_that_cannot_be_written_costs_only_time(folder):
    folder.write_text("a file in its place")
    compile_and_check()
