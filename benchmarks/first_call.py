"""Prints a runtime's seconds to open a file and to give a first result, and its peak in MiB."""

from __future__ import annotations

import re
import sys
import time
from pathlib import Path

import numpy as np
from engines import ENGINES

_MODULES = {
    "Lamina": "lamina.runtime.program",
    "ONNX Runtime": "onnxruntime",
    "OpenVINO": "openvino",
}


def main(name: str, path: str, arrays: str) -> None:
    __import__(_MODULES[name])
    inputs, start = dict(np.load(arrays)), time.perf_counter()
    function = ENGINES[name](Path(path))
    opened = time.perf_counter()
    function(**inputs)
    done = time.perf_counter()
    for _ in range(3):
        function(**inputs)
    (kib,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    print([opened - start, done - start, int(kib) / 1024])


if __name__ == "__main__":
    main(*sys.argv[1:])
