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


def left_to_helpers(jobs, monkeypatch):
    """Yields the jobs, and then waits until a helper has taken them all."""
    waiting = helpers._Waiting()
    monkeypatch.setattr(helpers, "_Waiting", lambda: waiting)

    def given():
        yield from jobs
        while not waiting.empty():
            time.sleep(0.01)

    return given()


def test_a_helper_gives_the_same_results(monkeypatch):
    monkeypatch.delattr(helpers, "run_here")
    assert helpers.run_shared(left_to_helpers(JOBS, monkeypatch), 1) == [*map(run_here, JOBS)]


def test_an_error_in_a_helper_is_reported(monkeypatch):
    with pytest.raises(lm.CompileError, match="LLVM rejects the module"):
        helpers.run_shared(left_to_helpers([job("ret i64 0")], monkeypatch), 1)


@pytest.mark.parametrize("python", ["false", "no such program"])
def test_the_work_is_done_here_if_no_helper_starts(python, monkeypatch):
    monkeypatch.setattr(sys, "executable", python)
    assert helpers.run_shared(JOBS, 2) == [*map(run_here, JOBS)]
