"""Every text file is UTF-8, with or without a byte order mark, and with any line ends."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from commands import status
from onnx import numpy_helper
from onnx.serialization import registry

import lamina as lm
from lamina.driver import records
from lamina.tools.arrays import read_constants

MODEL = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 17]>
negate (float[2] x) => (float[2] y) { y = Neg(x) }""")
IR = """// été
graph.func @main(%x: !graph.tensor<f32[2]>) {
  %y = graph.apply "negative"(%x) : !graph.tensor<f32[2]>
  graph.return %y
}
"""
X = np.float32([1, 2])


def serialized(message, form):
    return registry.get(form).serialize_proto(message).decode()


def run(path):
    return lm.compile(path)(X).tolist()


def keys_after_adding(path):
    records.add(path, {"new": records.Record("[]", "x86-64", 2, {}, 1.5)})
    return list(json.loads(path.read_text())["records"])


FILES = {
    "a.mlir": (IR, run, [-1, -2]),
    "a.onnxtxt": (serialized(MODEL, "onnxtxt"), run, [-1, -2]),
    "a.textproto": (serialized(MODEL, "textproto"), run, [-1, -2]),
    "a.onnxjson": (serialized(MODEL, "json"), run, [-1, -2]),
    "tensor.json": (
        serialized(numpy_helper.from_array(X), "json"),
        lambda path: read_constants([f"x={path}"])["x"].tolist(),
        [1, 2],
    ),
    "records.json": (
        '{"format": "lamina tuning records", "version": 1,\n"records": {"old": {}}}\n',
        keys_after_adding,
        ["new", "old"],
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_a_byte_order_mark_and_crlf(name, tmp_path):
    text, read, expected = FILES[name]
    (tmp_path / name).write_text(text, "utf-8-sig", newline="\r\n")
    assert read(tmp_path / name) == expected


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-32"])
@pytest.mark.parametrize("name", FILES)
def test_another_encoding_is_named_as_the_cause(name, encoding, tmp_path):
    text, read, _ = FILES[name]
    (tmp_path / name).write_text(text, encoding)
    with pytest.raises(lm.LaminaError, match=f"{name}: the file is not text in UTF-8"):
        read(tmp_path / name)


def test_lamina_opt(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("clean.mlir").write_text(IR, "utf-8")
    Path("windows.mlir").write_text(IR, "utf-8-sig", newline="\r\n")
    Path("latin.mlir").write_text(f"\n{IR}", "latin-1")
    assert status("lamina-opt clean.mlir") == 0
    clean = capsys.readouterr().out
    assert (status("lamina-opt windows.mlir"), capsys.readouterr().out) == (0, clean)
    assert status("lamina-opt latin.mlir") != 0
    assert "latin.mlir: the file is not text in UTF-8: line 2 has" in capsys.readouterr().err
