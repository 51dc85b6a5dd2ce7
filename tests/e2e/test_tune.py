"""The tuner. Timings are made up where a decision is tested, so that no test depends on speed."""

import json
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from graphs import M, as_graph, assert_same, random_array

import lamina as lm
from lamina import f32
from lamina.driver.options import CompileOptions
from lamina.driver.profile import Profiler
from lamina.driver.tune import session, trials
from lamina.tools import cli

WEIGHT, X = random_array((48, 80)), random_array((37, 48))
LAYER = as_graph(lambda x: x @ WEIGHT, f32[M, 48])


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LAMINA_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def batch():
    (search,) = session.TuningSession(LAYER, CompileOptions(), {"M": 37}, None, naive=False).shares
    return search.next_batch(60)


def pretend(monkeypatch, *, alone, in_the_program, interrupt_at=math.inf):
    """Every candidate takes these multiples of the default's time, and each round is one batch."""
    measure, default, calls = Profiler.measure, lm.compile(LAYER).schedules, []

    def made_up(self, *given, **named):
        seconds = 1 if self.program.schedules == default else in_the_program
        return [replace(each, seconds=seconds) for each in measure(self, *given, **named)]

    def one_batch(self, open, *_):
        calls.append(search := open[0])
        if len(calls) >= interrupt_at:
            raise KeyboardInterrupt
        search.learn(batch := search.next_batch(60), [alone] * len(batch.candidates))
        if len(calls) == 2:
            open.clear()

    monkeypatch.setattr(session, "_TURNS", 2)
    monkeypatch.setattr(Profiler, "measure", made_up)
    monkeypatch.setattr(session.TuningSession, "_search", one_batch)
    return default


@pytest.mark.parametrize(("alone", "in_the_program"), [(0.99, 0.5), (0.5, 1.0), (math.inf, 0.5)])
def test_the_default_stays_unless_a_candidate_is_really_faster(monkeypatch, alone, in_the_program):
    default = pretend(monkeypatch, alone=alone, in_the_program=in_the_program)
    (outcome,) = lm.tune(LAYER, sizes={"M": 37})
    assert outcome.recorded is None
    assert lm.compile(LAYER).schedules == default


def test_a_record_survives_an_interrupt_and_serves_later_compiles(monkeypatch):
    default = pretend(monkeypatch, alone=0.5, in_the_program=0.5, interrupt_at=2)
    with pytest.raises(KeyboardInterrupt):
        lm.tune(LAYER, sizes={"M": 37})
    other = random_array((48, 80), seed=5)
    program = lm.compile(as_graph(lambda x: x @ other, f32[M, 48]))
    assert program.schedules != default
    assert_same(program(X[:5]), X[:5] @ other)


def test_a_named_file_serves_only_the_compiles_that_are_given_it(monkeypatch, tmp_path):
    default, path = pretend(monkeypatch, alone=0.5, in_the_program=0.5), tmp_path / "mine.json"
    (outcome,) = lm.tune(LAYER, sizes={"M": 37}, records=path)
    assert outcome.recorded == 2
    assert lm.compile(LAYER).schedules == default != lm.compile(LAYER, schedule=path).schedules
    threads = json.loads(path.read_text())["records"].popitem()[1]["threads"] + 1
    assert lm.compile(LAYER, schedule=path, threads=threads).schedules == default


def test_candidates_run_apart_and_an_illegal_one_fails(batch):
    ratios = trials.run_batch(replace(batch, candidates=["[parallel(#k0)]", batch.candidates[0]]))
    assert ratios[0] == math.inf and 0 < ratios[1] < math.inf


def test_a_process_that_dies_costs_one_candidate(batch):
    assert trials.run_batch(replace(batch, module="not IR")) == [math.inf]


def test_a_candidate_with_wrong_results_fails(batch, monkeypatch):
    results, offsets = trials._Bench.results, iter([0, 0, 1])

    def spoiled(self, program):
        offset = next(offsets)
        return [x + offset for x in results(self, program)]

    monkeypatch.setattr(trials._Bench, "results", spoiled)
    right, wrong = trials._ratios(replace(batch, candidates=batch.candidates[:2]))
    assert right < wrong == math.inf


def test_a_worker_with_another_cpu_is_refused(batch):
    with pytest.raises(lm.CompileError, match="tuning for z80 needs that CPU"):
        trials.run_batch(replace(batch, cpu="z80"))


def test_any_executor_from_a_naive_start():
    with ThreadPoolExecutor(1) as executor:
        (outcome,) = lm.tune(LAYER, seconds=12, sizes={"M": 37}, executor=executor, naive=True)
    assert outcome.tried >= 1 and outcome.share == pytest.approx(1)
    assert_same(lm.compile(LAYER)(X), X @ WEIGHT)


def test_the_command_on_a_dask_cluster(tmp_path, capsys):
    distributed = pytest.importorskip("distributed")
    model, path = Path(__file__).parents[2] / "examples" / "dense.mlir", tmp_path / "records.json"
    settings = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with distributed.LocalCluster(n_workers=2, **settings) as cluster:
        words = ["--seconds", "12", "--size", "M=64", "--dask", cluster.scheduler_address]
        assert cli.main(["tune", str(model), "-o", str(path), *words]) == 0
    kernel, _, tried, *_ = capsys.readouterr().out.splitlines()[1].split()
    assert kernel == "kernel0" and int(tried) > 1
    assert cli.main(["run", str(model), "--schedule", str(path)]) == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a file of tuning records"),
        ("[1]", "not a file of tuning records"),
        ('{"format": "lamina tuning records", "version": 2}', "format version 2"),
    ],
)
def test_a_bad_file_is_refused_and_left_alone(text, message, tmp_path):
    (path := tmp_path / "records.json").write_text(text)
    for action in (lambda: lm.compile(LAYER, schedule=path), lambda: lm.tune(LAYER, records=path)):
        with pytest.raises(lm.InputError, match=message):
            action()
    assert path.read_text() == text


def test_damaged_records_in_the_cache_do_not_stop_a_compile(tmp_path):
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache" / "tuning.json").write_text("{")
    with pytest.warns(UserWarning, match="compiling without it"):
        assert np.isfinite(lm.compile(LAYER)(X)).all()
