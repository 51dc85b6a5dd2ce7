"""Runs the Python in the manual, and the examples that need no download."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import references

import lamina as lm
from lamina.frontends.onnx.table import CONVERTERS
from lamina.ops.library import LIBRARY

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
DOWNLOADS = {"chat.py", "embed_sentences.py", "generate_text.py", "speak.py"}


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_a_pages_python_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")
    script = tmp_path / "page.py"
    script.write_text("\n".join(BLOCK.findall(page.read_text())))
    assert runpy.run_path(str(script), run_name="__main__")


def test_the_life_of_a_graph_lists_what_its_commands_print(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    page = (ROOT / "docs" / "life-of-a-graph.md").read_text()
    steps = re.findall(r"```sh\n(.*?)```\s+```\w+\n(.*?)```", page, re.DOTALL)
    assert len(steps) == page.count("```sh") > 0
    for command, listing in steps:
        tool, *words = shlex.split(command)
        command = [Path(sys.executable).with_name(tool), *words]
        text = subprocess.check_output(command, cwd=tmp_path, text=True)
        rest = " ".join((text or (tmp_path / words[-1]).read_text()).split())
        for part in listing.split("..."):
            part = " ".join(part.split())
            assert part in rest
            rest = rest[rest.index(part) + len(part) :]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("operators.md", LIBRARY),
        ("onnx.md", [name.split(".")[-1] for name in CONVERTERS]),
    ],
)
def test_a_page_lists_all_that_exists(page, names):
    words = set(re.findall(r"[\w-]+", (ROOT / "docs" / page).read_text()))
    assert {name for name in names if not name.startswith("lamina-")} - words == set()


def test_the_references_are_current():
    """`make docs` writes them."""
    pages = references.pages()
    assert [path.name for path, text in pages.items() if path.read_text("utf-8") != text] == []


def test_each_public_name_op_and_pass_has_a_description():
    tables = (*references.public_names(), *references.ops())
    entries = (references.operators(), references.passes(), *(each for _, each in tables))
    assert [name for each in entries for name, (text, _) in each.items() if not text] == []


def follow(page, folder):
    """Saves each block of a page, and runs its commands where they stand."""
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for kind, text in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", (ROOT / "docs" / page).read_text()):
        if kind == "python":
            with (folder / "poly.py").open("a") as file:
                file.write(text)
        elif kind == "mlir" and (name := re.match(r"// (\S+)", text)):
            (folder / name[1]).write_text(text)
        elif kind == "mlir":
            (folder / "shown.mlir").write_text(text)
            lm.compile(folder / "shown.mlir")
        else:
            command = ["bash", "-eo", "pipefail", "-c", text]
            done = subprocess.run(
                command, cwd=folder, env=environment, capture_output=True, text=True
            )
            assert done.returncode == 0, done.stderr
            yield done.stdout


def test_the_tutorial(tmp_path):
    stages = list(follow("tutorial.md", tmp_path))[2]
    assert stages.count("graph.compute") == 1
    assert all(x in stages for x in ('graph.apply "multiply"', "loop.for parallel", "lamina_main"))


@pytest.mark.skipif(not shutil.which("mlir-opt-22"), reason="it needs mlir-22-tools")
def test_the_page_on_the_ir(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (printed,) = follow("ir.md", tmp_path)
    assert "lamina_main:" in printed and "define i32 @lamina_main" in printed


def test_the_readme_lists_each_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


@pytest.mark.parametrize(
    "name",
    sorted(
        {path.name for path in (ROOT / "examples").glob("*.py")} - DOWNLOADS
        | {"accelerator/offload.py"}
    ),
)
def test_an_example_passes_its_own_checks(name, capsys):
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    assert capsys.readouterr().out
