"""As a script, writes the table of ops at the end of `docs/mlir.md`."""

from collections import defaultdict
from pathlib import Path

from lamina.frontends.mlir.buffers.convert import BUFFER_OPS
from lamina.frontends.mlir.tensors.convert import TENSOR_OPS

PAGE = Path(__file__).parents[2] / "docs" / "mlir.md"
HEADER = "| Dialect | On | Ops |\n|---|---|---|\n"


def page():
    rows = defaultdict(list)
    for name in sorted(TENSOR_OPS | BUFFER_OPS):
        dialect, _, op = name.partition(".")
        on = "Tensors" if name not in BUFFER_OPS else "Both" if name in TENSOR_OPS else "Buffers"
        rows[dialect, on].append(op)
    lines = (f"| `{x}` | {on} | {', '.join(ops)} |\n" for (x, on), ops in sorted(rows.items()))
    return PAGE.read_text().partition(HEADER)[0] + HEADER + "".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page())
