"""An export replaces only an earlier export, whole, and ships nothing private."""

import os
import re
import runpy
import stat
import subprocess

import pytest
from commands import contents
from graphs import as_graph, random_array

import lamina as lm
from lamina import f32
from lamina.backends.c import CBackend

WEIGHT = random_array((70_000,))


@pytest.fixture(scope="module")
def large():
    return lm.compile(as_graph(lambda x: x + WEIGHT, f32[70_000]), threads=1)


@pytest.fixture(scope="module")
def small():
    return lm.compile(as_graph(lambda x: -x, f32[2]), threads=1)


@pytest.mark.parametrize("name", ["net.c", "net.h", "net.o", "net.s", "net.bin", "libnet.so"])
def test_a_users_file_is_not_replaced(name, large, tmp_path):
    (tmp_path / name).write_text("int size(void) { return net_workspace_size(); }")
    before = contents(tmp_path)
    with pytest.raises(lm.InputError, match=f"{name}: cannot replace the file, since no export"):
        large.export(tmp_path, "net", shared=name.endswith(".so"), source=name.endswith(".c"))
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["net.c", "net.h"])
def test_a_file_that_the_user_has_edited_is_not_replaced(name, small, tmp_path):
    small.export(tmp_path, "net", source=True)
    with (tmp_path / name).open("a") as file:
        file.write("int mine;\n")
    before = contents(tmp_path)
    with pytest.raises(lm.InputError, match=f"{name}: .* was changed after its export"):
        small.export(tmp_path, "net")
    assert contents(tmp_path) == before


def as_written(header):
    """Leaves the header alone."""


def without_its_listing(header):
    header.write_text(header.read_text().partition("\n/* The files of")[0])


@pytest.mark.parametrize("change", [as_written, without_its_listing, os.unlink])
def test_a_second_export_leaves_no_stale_file(change, small, tmp_path):
    graph = as_graph(lambda x: -(x + WEIGHT), f32[70_000])
    first = lm.compile(graph, threads=1, backends=[CBackend(["negative"])])
    paths = first.export(tmp_path, "net", shared=True, source=True)
    assert {"net.bin", "net.c", "net.c.c", "libnet.so"} <= {path.name for path in paths}
    others = [*small.export(tmp_path, "net2"), tmp_path / "net.test.c"]
    others[-1].write_text("int mine;")
    change(tmp_path / "net.h")
    assert {*small.export(tmp_path, "net"), *others} == set(tmp_path.iterdir())


def test_each_file_keeps_its_mode(small, tmp_path):
    for path in small.export(tmp_path):
        path.chmod(0o600)
    assert {stat.S_IMODE(path.stat().st_mode) for path in small.export(tmp_path)} == {0o600}


@pytest.mark.parametrize("renames", range(4))
def test_an_interrupt_leaves_no_mix_and_can_be_mended(renames, large, small, tmp_path, monkeypatch):
    large.export(tmp_path / "out")
    small.export(tmp_path / "new")
    old, new = contents(tmp_path / "out"), contents(tmp_path / "new")
    real, left = os.replace, iter(range(renames))

    def rename(*paths):
        if next(left, None) is None:
            raise KeyboardInterrupt
        real(*paths)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "replace", rename)
        small.export(tmp_path / "out")
    found = contents(tmp_path / "out").items()
    assert found <= old.items() or found <= new.items()
    small.export(tmp_path / "out")
    assert contents(tmp_path / "out") == new


def test_an_externs_library_is_not_replaced(small, tmp_path):
    *_, library = small.export(tmp_path, "net", shared=True)

    @lm.extern(library=str(library))
    def net_workspace_size() -> lm.i64: ...

    @lm.kernel
    def ask() -> lm.i64:
        return net_workspace_size()

    with pytest.raises(lm.InputError, match="would replace the input"):
        lm.compile(ask).save(library)


PRIVATE = """\
import lamina as lm
from lamina import f32, i64, ops

@lm.kernel
def climb(a: f32[lm.dim("N")], at: i64) -> f32:
    assert at < 99  # a secret
    return a[at] if at < 5 else climb(a, at - 1)  # a secret

@lm.graph
def inner(a: f32[lm.dim("P")], b: f32[lm.dim("Q")]):
    return ops.stack([a, b])  # a secret

@lm.graph
def outer(a: f32[lm.dim("N")], b: f32[lm.dim("M")], at: i64[3]):
    return inner(a, b), ops.take(a, at)  # a secret
"""


@pytest.mark.parametrize("backends", [[], ["c"]])
@pytest.mark.parametrize(("name", "line"), [("climb", 7), ("outer", 15)])
def test_messages_keep_the_files_name_and_line_alone(name, line, backends, tmp_path):
    (source := tmp_path / "my secret" / "private.py").parent.mkdir()
    source.write_text(PRIVATE)
    program = lm.compile(runpy.run_path(str(source))[name], threads=1, backends=backends)
    program.export(tmp_path / "out", source=True)
    for file, data in contents(tmp_path / "out").items():
        assert b"secret" not in data and tmp_path.name.encode() not in data, file
    for file in ("model.o", "model.c"):
        text = (tmp_path / "out" / file).read_bytes()
        assert re.search(rb'[\0"]private.py:%d: [^\0]*out of range' % line, text)


def test_the_header_with_its_listing_is_valid_c(small, tmp_path):
    small.export(tmp_path)
    command = ["cc", "-std=c99", "-Wall", "-Werror", "-pedantic", "-fsyntax-only", "model.h"]
    assert subprocess.run(command, cwd=tmp_path).returncode == 0
