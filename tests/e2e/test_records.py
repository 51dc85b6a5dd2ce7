"""A file of tuning records loses none to other writers, and survives a bad one."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import lamina as lm
from lamina.driver import records
from lamina.driver.cache import records_path

FIXTURES = Path(__file__).parents[1] / "fixtures"
RECORD = records.Record("[]", "x86-64", 2, {}, 1.5)


def test_writers_at_once_keep_all_their_records(tmp_path):
    path = tmp_path / "records.json"
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(lambda n: records.add(path, {f"key{n}": RECORD}), range(100)))
    assert len(json.loads(path.read_text())["records"]) == 100
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    "change",
    [*({"schedule": x} for x in ("[split(", "[warp(#i)]", '[pack("' + "x" * 99, 3)), {"cpu": None}],
)
def test_a_bad_record_is_named_skipped_and_kept(change, tmp_path):
    data = json.loads((FIXTURES / "v1-tuning.json").read_text())
    (good,) = data["records"].values()
    data["records"]["odd"] = good | change
    (path := tmp_path / "records.json").write_text(json.dumps(data))
    with pytest.warns(UserWarning, match="records.json: skipping the record 'odd'"):
        program = lm.compile(
            FIXTURES / "v1-graph.mlir", target="x86_64-linux-gnu", threads=2, schedule=path
        )
    assert program.schedules == {"kernel0": lm.Schedule.parse(good["schedule"])}
    records.add(path, {"new": RECORD})
    assert json.loads(path.read_text())["records"].items() > data["records"].items()


def test_a_record_that_is_illegal_for_its_kernel_is_skipped(tmp_path):
    text = (FIXTURES / "v1-tuning.json").read_text().replace("#i0", "#nowhere")
    (path := tmp_path / "records.json").write_text(text)
    with pytest.warns(UserWarning, match="skipping the tuning record .*nowhere"):
        lm.compile(FIXTURES / "v1-graph.mlir", target="x86_64-linux-gnu", threads=2, schedule=path)


def test_a_damaged_file_in_the_cache_is_moved_aside(tmp_path, monkeypatch):
    monkeypatch.setenv("LAMINA_CACHE_DIR", str(tmp_path))
    records_path().write_text("{")
    with pytest.warns(UserWarning, match="moved to"):
        records.add(records_path(), {"new": RECORD})
    assert list(json.loads(records_path().read_text())["records"]) == ["new"]
    assert (tmp_path / "tuning.json.damaged").read_text() == "{"
