"""Draws `docs/latency.svg` from the table of latencies in `docs/performance.md`."""

from __future__ import annotations

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

_DOCS = Path(__file__).parents[1] / "docs"
_PEERS = {"ONNX Runtime": "#2b6cb0", "OpenVINO": "#dd6b20"}


def _rows() -> list[dict[str, str]]:
    section = (_DOCS / "performance.md").read_text().split("## Latency")[1].split("\n#")[0]
    lines = (line.strip("| ").split(" | ") for line in section.splitlines() if line[:2] == "| ")
    header = next(lines)
    return [dict(zip(header, cells, strict=True)) for cells in lines]


def main() -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "lamina", "font.size": 9})
    rows, (figure, axes) = _rows(), plt.subplots(figsize=(7, 6), layout="constrained")
    places = np.arange(len(rows))
    for shift, (peer, colour) in zip((-0.2, 0.2), _PEERS.items(), strict=True):
        ratios = [float(row[f"To {peer}"]) for row in rows]
        axes.bar_label(
            axes.barh(places + shift, ratios, 0.4, color=colour, label=peer), fmt=" %.2f"
        )
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(places, [f"{row['Model']}, {row['Size']}" for row in rows])
    axes.set_xlabel("Lamina's time over the peer's; shorter is better")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    figure.savefig(_DOCS / "latency.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
