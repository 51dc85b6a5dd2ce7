"""Joins one back end's regions into one C file."""

from __future__ import annotations

import re
from string import Template

from ...runtime.regions import BackendSource, Region
from ...support import c_text
from ..backend import Backend

DEVICE_VERBS = ("allocate", "release", "upload", "download", "resident", "close")
"""A device's functions: the four that its back end defines, and the two that are added here."""

_MARK = "/* ==== {} ==== */"

_TABLE = Template("""
void *${name}_allocate(size_t bytes);
void ${name}_release(void *device);
int ${name}_upload(void *device, const void *host, size_t bytes);
int ${name}_download(void *host, const void *device, size_t bytes);
""")

_RESIDENTS = Template("""
static void *${name}_residents[$count];

/* Uploads a constant at its first use. Of two threads that race to, one keeps its copy. */
void *${name}_resident(int64_t slot, const void *host, size_t bytes) {
  void *found = __atomic_load_n(&${name}_residents[slot], __ATOMIC_ACQUIRE), *made;
  if (found || !(made = ${name}_allocate(bytes ? bytes : 1))) return found;
  if (${name}_upload(made, host, bytes) == 0 &&
      __atomic_compare_exchange_n(&${name}_residents[slot], &found, made, 0, __ATOMIC_ACQ_REL,
                                  __ATOMIC_ACQUIRE))
    return made;
  ${name}_release(made);
  return found;
}

void ${name}_close(void) {
  for (size_t slot = 0; slot < $count; slot++) {
    if (${name}_residents[slot]) ${name}_release(${name}_residents[slot]);
    ${name}_residents[slot] = NULL;
  }
}
""")


class SourceBuilder:
    def __init__(self) -> None:
        self._parts: list[str] = []
        self._names: dict[str, str] = {}
        self._constants = 0

    def add(self, region: Region, text: str) -> str:
        """Adds a region's C. Returns the function to call, which may be an equal, earlier one."""
        self._constants += len(region.constants)
        name = self._names.setdefault(text.replace(region.name, ""), region.name)
        if name == region.name:
            self._parts += (_MARK.format(name), f"{region.declaration};\n", text)
        return name

    def finish(self, backend: Backend) -> BackendSource:
        parts = [c_text.PRELUDE, backend.support]
        if backend.has_memory:
            parts.insert(1, _TABLE.substitute(name=backend.name))
            parts.append(_RESIDENTS.substitute(name=backend.name, count=self._constants + 1))
        text = "\n".join((*parts, *self._parts))
        libraries = tuple(map(str, backend.libraries))
        return BackendSource(
            backend.name, text, tuple(map(str, backend.flags)), libraries, backend.has_memory
        )


def region_at(source: BackendSource, line: int) -> str | None:
    above = "\n".join(source.text.splitlines()[:line])
    names = re.findall(re.escape(_MARK).replace(re.escape("{}"), r"(\w+)"), above)
    return names[-1] if names else None


def region_text(source: BackendSource, name: str) -> str:
    """A region's C, which is empty if the region shares an earlier one's function."""
    return (
        source.text.partition(_MARK.format(name))[2].partition(_MARK.partition("{")[0])[0].strip()
    )
