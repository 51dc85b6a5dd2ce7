import tomllib
from pathlib import Path

import lamina as lm

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def test_the_package_list_names_each_source_folder():
    tops = [path.parent for path in ROOT.glob("*/__init__.py")]
    folders = {path.parent for top in tops for path in top.rglob("*.py")}
    found = {".".join(("lamina", *folder.relative_to(ROOT).parts)) for folder in folders}
    assert sorted(PROJECT["tool"]["setuptools"]["packages"]) == sorted({"lamina", *found})


def test_the_type_checker_sees_each_source_folder():
    tops = {path.parent.name for path in ROOT.glob("*/__init__.py")}
    assert set(PROJECT["tool"]["basedpyright"]["include"]) == {"*.py", *tops}


def test_each_public_name_exists():
    assert [name for name in lm.__all__ if not hasattr(lm, name)] == []
