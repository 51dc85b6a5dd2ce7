"""`lm.LLVMOptions`: how LLVM treats one compile."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any

from ..errors import CompileError, unknown_name


@dataclass(frozen=True, kw_only=True)
class LLVMOptions:
    """How LLVM optimizes one compile. Pass it to `lm.compile` as `llvm=`."""

    opt_level: int = 2
    """LLVM's level of optimization, from 0 to 3."""
    cpu: str | None = None
    """The CPU to compile for, in place of the target's."""
    features: str | None = None
    """Features to add to the CPU's, or to take from them, as in `"+avx2,-fma"`."""
    loop_vectorize: bool = True
    """Whether LLVM vectorizes hand-written loops. Operators are vectorized by their schedules."""
    slp_vectorize: bool = False
    """Whether LLVM joins similar scalar instructions into vector ones."""
    vector_width: int | None = None
    """The width of a vector in float32 lanes, for LLVM's vectorizer and the default schedules."""
    unroll: bool | int = False
    """Whether LLVM unrolls unscheduled loops. True lets it choose, and a number is the count."""
    fast_math: bool = False
    """Lets LLVM reorder arithmetic, and assume that there is no NaN or infinity."""
    raw: Sequence[str] = ()
    """Options of LLVM's own, such as `"-force-vector-interleave=1"`."""
    remarks: bool = False
    """Whether to keep LLVM's reports of what it vectorized and unrolled, in `Program.remarks`."""

    def __new__(cls, *positional: Any, **named: Any) -> LLVMOptions:
        names = [each.name for each in fields(cls)]
        for name in named.keys() - set(names):
            raise unknown_name("no LLVM option", name, names)
        return super().__new__(cls)

    def __post_init__(self) -> None:
        raw = self.raw.split() if isinstance(self.raw, str) else self.raw
        rules = {
            "opt_level": (type(self.opt_level) is int and 0 <= self.opt_level <= 3, "from 0 to 3"),
            "vector_width": (
                self.vector_width in (None, 1, 2, 4, 8, 16, 32, 64),
                "a power of two, at most 64",
            ),
            "unroll": (isinstance(self.unroll, int) and self.unroll >= 0, "True, False or a count"),
            "raw": (
                isinstance(raw, list | tuple)
                and all(isinstance(x, str) and x[:1] == "-" for x in raw),
                "a list of flags",
            ),
            **{
                name: (isinstance(getattr(self, name), str | None), "text")
                for name in ("cpu", "features")
            },
        }
        for name, (holds, rule) in rules.items():
            if not holds:
                raise CompileError(
                    f"the LLVM option {name} must be {rule}, not {getattr(self, name)!r}"
                )
        object.__setattr__(self, "raw", tuple(raw))

    def to_json(self) -> dict[str, Any]:
        """The options as plain data, for a saved program."""
        return asdict(self)

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> LLVMOptions:
        """Reads the options from the data that `to_json` gives."""
        return LLVMOptions(**data)


@dataclass(frozen=True)
class Remark:
    """What one of LLVM's passes did or could not do."""

    function: str
    place: str | None
    """The source of the loop that it is about."""
    message: str

    def __str__(self) -> str:
        return f"{self.place or self.function}: {self.message}"
