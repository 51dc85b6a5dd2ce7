"""From StableHLO to the graph dialect. Each op's converter maps it to functions of `ops`."""

from .conversion import ConvertStableHLOPass

__all__ = ["ConvertStableHLOPass"]
