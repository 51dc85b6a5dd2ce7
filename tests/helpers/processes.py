"""Runs a test's function in a process of its own, for faults that would end or hang the tests'."""

import os
import subprocess
import sys
from pathlib import Path


def run_apart(function, *arguments, environment=None, limits=""):
    """Calls a module-level function with text arguments. `limits` are `ulimit`'s options."""
    script = "import sys; getattr(__import__(sys.argv[1]), sys.argv[2])(*sys.argv[3:])"
    file = Path(function.__code__.co_filename)
    command = [sys.executable, "-c", script, file.stem, function.__name__, *map(str, arguments)]
    if limits:
        command = ["sh", "-c", f'ulimit {limits} && exec "$@"', "sh", *command]
    folders = os.pathsep.join([str(file.parent), *sys.path])
    variables = os.environ | {"PYTHONPATH": folders} | (environment or {})
    done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
