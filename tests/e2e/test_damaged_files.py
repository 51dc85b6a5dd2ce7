"""Fuzzes what Lamina parses. Damage must give a `LaminaError`, or do no harm.

`make fuzz` runs it long.
"""

import json
import os
import random
import re
import struct
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from onnx_models import dense_layer

import lamina as lm
from lamina.dialects.modules import module_text
from lamina.driver.sources import load_source

TESTS = Path(__file__).parents[1]
ROUNDS = range(int(os.environ.get("LAMINA_FUZZ", "60")))
X = np.ones((3, 6), np.float32)
TOKENS = [
    "",
    "9" * 20,
    *'-1 0 1e999 [ ] { } ( ) " #i %0 \0 é f32 i1 N floordiv , : ^bb0 @f'.split(),
]
VALUES = [None, True, -1, 2**70, 1.5, "", "x +", "[", [], [[]], {}, {"a": 1}]
IR_FILES = [
    *sorted((TESTS / "fixtures").glob("*.mlir")),
    *(
        x
        for x in sorted((TESTS / "filecheck" / "dialects").rglob("*.mlir"))
        if "invalid" not in x.name
    ),
]


def mutated_text(text, choices):
    tokens = re.findall(r"\w+|\s+|.", re.sub(r"//.*", "", text))
    for _ in range(choices.choice([1, 1, 2, 5])):
        at = choices.choice([n for n, token in enumerate(tokens) if not token.isspace()])
        alike = [
            x
            for x in tokens
            if (x[:1].isdigit(), x[:1].isalpha())
            == (tokens[at][:1].isdigit(), tokens[at][:1].isalpha())
        ]
        tokens[at] = choices.choice(choices.choice([TOKENS, alike, alike]))
    return "".join(tokens)


def mutated_json(data, choices):
    if not isinstance(data, dict | list) or not data or choices.random() < 0.1:
        is_text = isinstance(data, str) and data.strip() and choices.random() < 0.6
        return mutated_text(data, choices) if is_text else choices.choice(VALUES)
    key = choices.choice(list(data) if isinstance(data, dict) else range(len(data)))
    if choices.random() < 0.1:
        del data[key]
    else:
        data[key] = mutated_json(data[key], choices)
    return data


@pytest.mark.parametrize("path", IR_FILES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_ir_that_is_accepted_prints(path, tmp_path):
    for weights in path.parent.glob(f"{path.name}.weights"):
        (tmp_path / weights.name).write_bytes(weights.read_bytes())
    refused = 0
    for seed in ROUNDS:
        (tmp_path / "a.mlir").write_text(mutated_text(path.read_text(), random.Random(seed)))
        try:
            module = load_source(tmp_path / "a.mlir")
        except lm.LaminaError:
            refused += 1
            continue
        assert module_text(module)
    assert refused


def test_a_string_with_no_end_is_refused(tmp_path):
    (tmp_path / "a.mlir").write_text('\n"' + "x" * 200)
    with pytest.raises(lm.CompileError, match=r"a.mlir:2: .*before closing string"):
        lm.compile(tmp_path / "a.mlir")


def test_a_graph_that_is_accepted_compiles_or_is_refused(tmp_path):
    text, compiled = (TESTS.parent / "examples" / "dense.mlir").read_text(), 0
    for seed in range(3 * len(ROUNDS)):
        (tmp_path / "a.mlir").write_text(mutated_text(text, random.Random(seed)))
        with suppress(lm.LaminaError):
            compiled += bool(lm.compile(tmp_path / "a.mlir"))
    assert compiled


def test_a_saved_program_with_changed_bytes_is_refused_or_unharmed(tmp_path):
    lm.compile(TESTS / "fixtures" / "v1-graph.mlir").save(path := tmp_path / "a.lam")
    original, expected = path.read_bytes(), lm.load(path)(X)
    for seed in range(5 * len(ROUNDS)):
        choices, data = random.Random(seed), bytearray(original)
        at = choices.randrange(choices.choice([32, len(data)]))
        data[at : at + choices.choice([1, 1, 8, len(data)])] = choices.randbytes(
            choices.choice([0, 1, 1, 8])
        )
        path.write_bytes(data)
        with suppress(lm.InputError):
            np.testing.assert_array_equal(lm.load(path)(X), expected)


def test_a_malformed_header_with_a_right_checksum_is_refused_or_opens(tmp_path):
    data, refused = (TESTS / "fixtures" / "v1.lam").read_bytes(), 0
    (length,) = struct.unpack_from("<Q", data, 16)
    for seed in range(5 * len(ROUNDS)):
        header = json.dumps(
            mutated_json(json.loads(data[24 : 24 + length]), random.Random(seed))
        ).encode()
        prefix = data[:12] + struct.pack("<IQ", zlib.crc32(header), len(header))
        (tmp_path / "a.lam").write_bytes(prefix + header + data[24 + length :])
        try:
            lm.load(tmp_path / "a.lam")
        except lm.InputError:
            refused += 1
    assert refused


@pytest.mark.filterwarnings("ignore:.*skipping the record")
def test_damaged_tuning_records_are_refused_or_leave_results_right(tmp_path):
    source = TESTS / "fixtures" / "v1-graph.mlir"
    text = (TESTS / "fixtures" / "v1-tuning.json").read_text()
    options = {"target": "x86_64-linux-gnu", "threads": 2, "schedule": tmp_path / "a.json"}
    expected = lm.compile(source)(X)
    for seed in ROUNDS:
        choices = random.Random(seed)
        damaged = (
            mutated_text(text, choices)
            if seed % 2
            else json.dumps(mutated_json(json.loads(text), choices))
        )
        (tmp_path / "a.json").write_text(damaged)
        with suppress(lm.LaminaError):
            np.testing.assert_allclose(lm.compile(source, **options)(X), expected, 1e-5)


def test_a_model_with_changed_bytes_is_refused_or_imports(tmp_path):
    original, refused = dense_layer().model().SerializeToString(), 0
    structure = [*range(120), *range(len(original) - 90, len(original))]
    for seed in range(5 * len(ROUNDS)):
        choices, data = random.Random(seed), bytearray(original)
        data[choices.choice(structure)] = choices.randrange(256)
        (tmp_path / "a.onnx").write_bytes(data)
        try:
            load_source(tmp_path / "a.onnx")
        except lm.CompileError:
            refused += 1
    assert refused
