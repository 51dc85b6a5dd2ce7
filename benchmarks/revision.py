"""This checkout beside another commit, on the four models: `revision.py COMMIT [MODEL...]`."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from applications import APPLICATIONS
from engines import lamina
from models import MODELS, Model
from tables import print_table
from turns import THREADS, steady_seconds

_ROOT = Path(__file__).parents[1]


def _load(folder: Path, program: Path) -> Callable[..., Any]:
    """Runs in a fresh process, which takes Lamina from the folder."""
    sys.path.insert(0, str(folder))
    return lamina(program)


def _compile_seconds(folder: Path, model: Model, program: Path) -> float:
    code = "from lamina.tools.cli import main; raise SystemExit(main())"
    arguments = "compile", model.path(), "-o", program, f"--threads={THREADS}"
    with tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, "PYTHONPATH": str(folder), "LAMINA_CACHE_DIR": cache}
        start = time.perf_counter()
        command = [sys.executable, "-c", code, *arguments]
        subprocess.run(command, env=environment, cwd=cache, check=True)
        return time.perf_counter() - start


def compare(commit: str, models: Iterable[Model]) -> Iterator[tuple[str, ...]]:
    """At batch 1 and length 128. A compile is a whole command, and the better of two."""
    yield "Model", "Here, ms", f"{commit}, ms", "Ratio", "Compile, s", f"{commit}, s", "Ratio"
    with tempfile.TemporaryDirectory() as scratch:
        here, there = folders = [Path(scratch, name) for name in ("here", "there")]
        for folder in folders:
            folder.mkdir()
        (here / "lamina").symlink_to(_ROOT)
        archive = subprocess.check_output(["git", "archive", "--prefix=lamina/", commit], cwd=_ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=there, check=True)
        for model in models:
            sides = [(folder, folder / f"{model.name}.lam") for folder in folders]
            rounds = [[_compile_seconds(x, model, path) for x, path in sides] for _ in range(2)]
            compiles = [min(each) for each in zip(*rounds, strict=True)]
            setups = (partial(_load, *side) for side in sides)
            runs = [1e3 * x for x in steady_seconds(partial(model.inputs, 1, 128), *setups)]
            cells = (f"{x:.3f}" for new, old in (runs, compiles) for x in (new, old, new / old))
            yield model.name, *cells


if __name__ == "__main__":
    known = MODELS | {model.name: model for model in APPLICATIONS}
    print_table("revision", compare, sys.argv[1], [known[x] for x in sys.argv[2:] or MODELS])
