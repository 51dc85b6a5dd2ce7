"""A module's metadata: marks on loops, and the debug locations through which remarks name them."""

from __future__ import annotations

import re

from ...support.llvm.options import Remark

_REMARK = re.compile(r"^remark: (\d+):\d+:\d+: (.*)", re.MULTILINE)


class Metadata:
    def __init__(self, *, with_places: bool) -> None:
        self.with_places = with_places
        self.lines: list[str] = []
        self.places: list[tuple[str, str | None]] = []
        """A function and a place for each "file", which is named by its position here."""
        self._unit = ""

    def add(self, text: str) -> str:
        """Adds a node, and returns its name. In the text, `!self` stands for that name."""
        node = f"!{len(self.lines)}"
        self.lines.append(f"{node} = {text.replace('!self', node)}")
        return node

    def _file(self, function: str, place: str | None) -> str:
        self.places.append((function, place))
        return f'!DIFile(filename: "{len(self.places) - 1}", directory: "")'

    def subprogram(self, function: str) -> str:
        file = self._file(function, None)
        self._unit = self._unit or self.add(
            f"distinct !DICompileUnit(language: DW_LANG_C99, file: {file}, emissionKind: NoDebug)"
        )
        fields = f"file: {file}, type: !DISubroutineType(types: !{{}}), unit: {self._unit}"
        return self.add(f"distinct !DISubprogram({fields}, spFlags: DISPFlagDefinition)")

    def location(self, scope: str, function: str, place: str | None) -> str:
        file = self._file(function, place)
        block = f"!DILexicalBlockFile(scope: {scope}, file: {file}, discriminator: 0)"
        return self.add(f"!DILocation(line: 1, scope: {block})")

    def text(self) -> list[str]:
        if not self._unit:
            return self.lines
        version = self.add('!{i32 2, !"Debug Info Version", i32 3}')
        return [
            *self.lines,
            f"!llvm.dbg.cu = !{{{self._unit}}}",
            f"!llvm.module.flags = !{{{version}}}",
        ]

    def remarks(self, messages: str) -> tuple[Remark, ...]:
        found = (Remark(*self.places[int(file)], text) for file, text in _REMARK.findall(messages))
        return tuple(dict.fromkeys(found)) if self.with_places else ()
