"""Upstream's ways from tensors to buffers, and from `linalg` to loops, as `mlir-opt` pipelines."""

import itertools

from mlir_runner import mlir_opt


def _bufferize(options=""):
    options = f"allow-return-allocs-from-loops {options}".strip()
    return f"convert-elementwise-to-linalg, one-shot-bufferize{{{options}}}"


_FUNCTIONS = "bufferize-function-boundaries"
_STRIDED = _bufferize(_FUNCTIONS)
_DENSE = _bufferize(f"{_FUNCTIONS} function-boundary-type-conversion=identity-layout-map")

BUFFERIZATIONS = {
    "strided": _STRIDED,
    "dense": _DENSE,
    "tensor-arguments": _bufferize(),
    "copy-before-write": _bufferize(f"{_FUNCTIONS} copy-before-write"),
    "owned": f"{_STRIDED}, ownership-based-buffer-deallocation",
    "deallocated": f"{_DENSE}, buffer-deallocation-pipeline, convert-bufferization-to-memref",
    "hoisted": f"{_DENSE}, func.func(buffer-hoisting, promote-buffers-to-stack), canonicalize",
}

_LOOPS, _PARALLEL = "convert-linalg-to-loops", "convert-linalg-to-parallel-loops"
_AFFINE, _ADDRESSES = "convert-linalg-to-affine-loops", "expand-strided-metadata, lower-affine"

LOWERINGS = {
    "linalg": "cse",
    "loops": _LOOPS,
    "parallel": _PARALLEL,
    "parallel-tiled": f"{_PARALLEL}, scf-parallel-loop-tiling{{parallel-loop-tile-sizes=4,2}}",
    "affine": f"{_AFFINE}, fold-memref-alias-ops",
    "affine-tiled": f"{_AFFINE}, func.func(affine-loop-tile{{tile-size=4}}), lower-affine",
    "affine-unrolled": f"{_AFFINE}, func.func(affine-loop-unroll{{unroll-factor=2}})",
    "metadata": _ADDRESSES,
    "while": f"{_LOOPS}, scf-for-to-while",
    "blocks": f"{_LOOPS}, convert-scf-to-cf",
    "canonical-blocks": f"{_LOOPS}, {_ADDRESSES}, convert-scf-to-cf, canonicalize, cse",
}

_PAIRS = zip(itertools.cycle(BUFFERIZATIONS), itertools.cycle(LOWERINGS))
FORMS = {
    f"{first}, {second}": f"builtin.module({BUFFERIZATIONS[first]}, {LOWERINGS[second]})"
    for first, second in itertools.islice(_PAIRS, len(BUFFERIZATIONS) * len(LOWERINGS))
}
"""Every pair, since the two counts have no common factor. Any 11 in a row have each part."""


def lowered(text, number):
    """The program in the form of this number, or in the next that upstream can give it.

    Upstream makes no affine loop over a size that another kind of loop computes.
    """
    syntax = [] if number % 3 else ["--mlir-print-op-generic"]
    for pipeline in itertools.islice(itertools.cycle(FORMS.values()), number, None):
        try:
            return mlir_opt(text, f"--pass-pipeline={pipeline}", *syntax)
        except AssertionError as error:
            if "cannot be used as a" not in str(error):
                raise
