"""Tuning records: the schedules that the tuner found, as a file. `docs/formats.md` describes it."""

from __future__ import annotations

import json
import os
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from ..support.errors import InputError
from ..support.files import replacing
from ..support.targets import Target
from .cache import cache_folder

_FORMAT, _VERSION = "lamina tuning records", 1


@dataclass(frozen=True)
class Record:
    schedule: str
    cpu: str
    threads: int
    sizes: Mapping[str, int]
    """Those at which it was measured."""
    speedup: float
    """Inside its program, over the schedule that it replaced."""


@dataclass(frozen=True)
class Records:
    by_digest: Mapping[str, Record] = field(default_factory=dict)

    def schedules(self, target: Target) -> dict[str, str]:
        wanted = target.cpu, target.threads
        return {
            key: x.schedule for key, x in self.by_digest.items() if (x.cpu, x.threads) == wanted
        }


def default_path() -> Path:
    return cache_folder() / "tuning.json"


def read(path: Path) -> Records:
    try:
        data = json.loads(path.read_bytes())
        if data["format"] != _FORMAT:
            raise ValueError("its format has another name")
        if data["version"] != _VERSION:
            message = (
                f"the file has format version {data['version']!r}; this Lamina reads {_VERSION}"
            )
            raise InputError(message, str(path))
        found = {key: Record(**fields) for key, fields in data["records"].items()}
        if not all(isinstance(record.schedule, str) for record in found.values()):
            raise ValueError("a schedule is not text")
    except OSError as error:
        raise InputError(f"cannot read the file: {error.strerror}", str(path)) from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"not a file of tuning records: {error}", str(path)) from None
    return Records(found)


def read_or_default(path: Path | None) -> Records:
    """A compile goes on without the cache folder's records, which only cost speed."""
    if path:
        return read(path)
    try:
        return read(default_path()) if os.path.exists(default_path()) else Records()
    except InputError as error:
        warnings.warn(f"{error}; compiling without it", stacklevel=1)
        return Records()


def add(path: Path, new: Mapping[str, Record]) -> None:
    """Keeps those that the file has. It is replaced whole, so an interrupt cannot damage it."""
    with suppress(OSError):  # writing will say what is wrong
        default_path().parent.mkdir(parents=True, exist_ok=True)
    merged = {**(read(path).by_digest if os.path.exists(path) else {}), **new}
    records = {key: asdict(record) for key, record in sorted(merged.items())}
    text = json.dumps({"format": _FORMAT, "version": _VERSION, "records": records}, indent=1)
    with replacing(path) as file:
        file.write(f"{text}\n".encode())
