"""Runs LLVM: from the LLVM dialect to optimized text, assembly, or a loadable image."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from xdsl.dialects import llvm
from xdsl.dialects.builtin import ModuleOp

from ...dialects import llvmx
from ...dialects.constants import ConstantAttr
from ...dialects.device import offload_of, target_of
from ...runtime.image import Image
from ...runtime.regions import Offload
from ...support.archive import aligned
from ...support.llvm_jobs import Job, run_apart, run_here
from ...support.llvm_options import LLVMOptions, Remark
from ..c.compiler import compile_source
from .metadata import Metadata
from .printer import print_module

_REMARKED = "loop-vectorize|slp-vectorizer|loop-unroll"


def _flags(options: LLVMOptions) -> list[str]:
    flags = [f"-force-vector-width={options.vector_width}"] * bool(options.vector_width)
    flags += [f"-unroll-count={options.unroll}"] * (
        type(options.unroll) is int and options.unroll > 0
    )
    if options.remarks:
        flags += (
            f"-pass-remarks={_REMARKED}",
            "-pass-remarks-missed=loop-vectorize",
            "-pass-remarks-analysis=loop-vectorize",
        )
    return [*flags, *options.raw]


class MachineCode:
    """Takes a module in the LLVM dialect."""

    def __init__(self, module: ModuleOp) -> None:
        self.module, self.target, self.options = module, target_of(module), llvmx.options_of(module)
        self.remarks: tuple[Remark, ...] = ()

    @property
    def weights(self) -> dict[str, np.ndarray]:
        """The constants that the code leaves undefined, by symbol."""
        return {
            op.sym_name.data: weight.data.values
            for op in self.module.ops
            if isinstance(op, llvm.GlobalOp)
            and isinstance(weight := op.attributes.get(llvmx.WEIGHT), ConstantAttr)
        }

    def run(self, *outputs: str, linked: tuple[str, ...] = (), **fields: Any) -> dict[str, bytes]:
        target, options, metadata = (
            self.target,
            self.options,
            Metadata(with_places=self.options.remarks),
        )
        # The loop vectorizer skips loops that a schedule has vectorized, and serves the rest.
        tuning = {
            **dict.fromkeys(
                ("loop_vectorization", "loop_interleaving"), bool(options.loop_vectorize)
            ),
            "slp_vectorization": bool(options.slp_vectorize),
            "loop_unrolling": bool(options.unroll),
        }
        texts = [print_module(self.module, metadata), *linked]
        machine = target.triple, target.cpu, target.features, target.abi
        job = Job(texts, *machine, outputs, options.opt_level, tuning, _flags(options), **fields)
        results = (run_apart if job.raw or options.features else run_here)(job)
        self.remarks = metadata.remarks(results.get("messages", b"").decode(errors="replace"))
        return results

    def text(self) -> str:
        return self.run("ll")["ll"].decode()

    def assembly(self) -> str:
        return self.run("asm")["asm"].decode()

    def image(self) -> Image:
        signature, offload, target = (
            llvmx.signature_of(self.module),
            offload_of(self.module),
            self.target,
        )
        objects = tuple(compile_source(source, target) for source in offload.sources)
        return Image(
            signature,
            target,
            self.run("object")["object"],
            {symbol: aligned(array) for symbol, array in self.weights.items()},
            Offload.from_json(offload.to_json()),  # with nothing left that holds on to the IR
            objects,
            replace(self.options, cpu=target.cpu, features=target.features),
            self.remarks,
        )
