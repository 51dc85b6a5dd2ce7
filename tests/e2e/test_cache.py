"""The compile cache is keyed on all that changes the code, and never needed."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from graphs import as_graph, assert_same
from onnx_models import dense_layer

import lamina as lm
from lamina.driver import cache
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


def in_a_process(prelude=""):
    script = f"""if True:
        import os, resource, signal, numpy, lamina as lm
        {prelude}
        program = lm.compile({str(Path(__file__).parents[1] / "fixtures" / "v1-graph.mlir")!r})
        assert program(numpy.zeros((1, 6), "f4")).tolist() == [[1] * 8]"""
    return subprocess.Popen([sys.executable, "-B", "-c", script])


def test_writers_at_once(folder):
    assert [each.wait() for each in [in_a_process() for _ in range(4)]] == [0] * 4
    (entry,) = folder.iterdir()
    assert cache.fetch(entry)


def test_a_kill_in_the_middle_of_a_write_leaves_a_draft_that_is_swept_later(folder):
    assert in_a_process("os.replace = lambda *_: os.kill(os.getpid(), 9)").wait() == -9
    (draft,) = folder.iterdir()
    os.utime(draft, (0, 0))
    assert in_a_process().wait() == 0
    assert [path.suffix for path in folder.iterdir()] == [".lam"]


def test_a_write_that_runs_out_of_room_leaves_nothing(folder):
    assert in_a_process("resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))").wait() == 0
    assert list(folder.iterdir()) == []


def test_past_its_limit_it_drops_what_was_used_longest_ago(folder, monkeypatch):
    def entry_of(value):
        before, weight = set(folder.glob("*")), np.full(100_000, value, np.float32)
        lm.compile(as_graph(lambda x: x + weight, lm.f32[100_000]))
        return set(folder.glob("*")) - before

    monkeypatch.setenv("LAMINA_CACHE_MB", "1")
    first, _ = entry_of(1), entry_of(2)
    assert entry_of(1) == set()
    assert entry_of(3) | first == set(folder.iterdir())
    monkeypatch.setenv("LAMINA_CACHE_MB", "much")
    with pytest.raises(lm.CompileError, match="LAMINA_CACHE_MB must be a whole number"):
        entry_of(4)
