"""`pmaddwd`, which multiplies 16-bit integers on x86 and adds each pair of products."""

import hashlib
from pathlib import Path

import lamina as lm
from lamina import i16
from lamina.authoring import DotInstruction, lanes_of

_BY_LANES = {
    4: ("sse2", "x86.sse2.pmadd.wd"),
    8: ("avx2", "x86.avx2.pmadd.wd"),
    16: ("avx512bw", "x86.avx512.pmaddw.d.512"),
}
"""The CPU feature that each width needs, and LLVM's intrinsic for it."""


def lanes(target):
    if target.architecture != "x86_64":
        return []
    features = {"sse2", *target.enabled_features}
    return [count for count, (feature, _) in _BY_LANES.items() if feature in features]


def build(code, type, a, b, total):
    _, intrinsic = _BY_LANES[lanes_of(type)]
    return code.binary("add", total, code.intrinsic(intrinsic, [a, b], type))


EXTENSION = lm.Extension(
    name="pairs",
    instructions=[DotInstruction("pmaddwd", i16, i16, lanes, build)],
    fingerprint=hashlib.sha256(Path(__file__).read_bytes()).hexdigest(),
)
