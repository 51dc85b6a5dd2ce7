"""Jobs that are shared with helper processes give what they give here."""

import sys
import time

import pytest

import lamina as lm
from lamina.support.llvm import helpers
from lamina.support.llvm.jobs import Job, run_here


def job(body):
    text = f"define i32 @f() {{\n{body}\n}}"
    return Job([text], "x86_64-unknown-linux-gnu", "x86-64", "", "", ["asm"])


JOBS = [job(f"ret i32 {n}") for n in range(4)]


def run_shared(jobs, count, *, by_helpers=False):
    with helpers.SharedJobs() as shared:
        for _ in range(count):
            shared.add_helper()
        for each in jobs:
            shared.submit(each)
        while by_helpers and not shared._waiting.empty():
            time.sleep(0.01)
        return shared.finish()


def test_helpers_give_the_same_results(monkeypatch):
    monkeypatch.delattr(helpers, "run_here")
    assert run_shared(JOBS, 2, by_helpers=True) == [*map(run_here, JOBS)]


def test_an_error_in_a_helper_is_reported():
    with pytest.raises(lm.CompileError, match="LLVM rejects the module"):
        run_shared([job("ret i64 0")], 1, by_helpers=True)


@pytest.mark.parametrize("python", ["false", "no such program"])
def test_the_work_is_done_here_if_no_helper_starts(python, monkeypatch):
    monkeypatch.setattr(sys, "executable", python)
    assert run_shared(JOBS, 2) == [*map(run_here, JOBS)]


def test_helpers_end_if_the_compile_fails():
    with helpers.SharedJobs() as shared:
        shared.add_helper()
        shared.submit(JOBS[0])
        assert shared._given[0][1].result()
    assert shared._waiting.get_nowait() is None
