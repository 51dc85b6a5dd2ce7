"""Runs LLVM: from the LLVM dialect to optimized text, assembly, or a loadable image."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from xdsl.dialects import llvm
from xdsl.dialects.builtin import ArrayAttr, ModuleOp

from ...dialects import llvmx
from ...dialects.constants import ConstantAttr
from ...dialects.device import gpu_of, offload_of, target_of
from ...passes.llvm.stack import STACK_END
from ...runtime.image import Image
from ...runtime.pool import compiled_pool, stack_source
from ...runtime.regions import Offload
from ...support.archive import aligned
from ...support.constants import Constant
from ...support.errors import CompileError
from ...support.llvm.helpers import run_shared
from ...support.llvm.jobs import Job, run_here, run_in_subprocess
from ...support.llvm.options import LLVMOptions, Remark
from ...support.targets import Target, is_described, usable_cores
from ..c.compiler import compile_source
from ..cuda.ptx import for_gpu
from ..opencl.source import opencl_source
from .metadata import Metadata
from .parts import divide_functions
from .printer import print_module, print_parts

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


def _may_have_avx512(target: Target) -> bool:
    """Whether a target's features list AVX-512, or its CPU is only named and so may have it."""
    may_have = "avx512f" in target.enabled_features or not is_described(target)
    return target.architecture == "x86_64" and may_have


class MachineCode:
    """Runs LLVM on a module in the LLVM dialect, to get text, assembly or an image."""

    def __init__(self, module: ModuleOp) -> None:
        self.module, self.target, self.options = module, target_of(module), llvmx.options_of(module)
        self.remarks: tuple[Remark, ...] = ()

    @property
    def weights(self) -> dict[str, Constant]:
        """The constants that the code leaves undefined, by symbol."""
        return {
            op.sym_name.data: weight.data
            for op in self.module.ops
            if isinstance(op, llvm.GlobalOp)
            and isinstance(weight := op.attributes.get(llvmx.WEIGHT), ConstantAttr)
        }

    def run(self, *outputs: str, linked: tuple[str, ...] = (), **fields: Any) -> dict[str, bytes]:
        metadata = Metadata(with_places=self.options.remarks)
        if any(
            isinstance(x, llvm.FuncOp) and x.sym_name.data == STACK_END for x in self.module.ops
        ):
            linked += (stack_source(),)
        job = self._job([print_module(self.module, metadata), *linked], outputs, **fields)
        return self._results(job, metadata)

    def run_kernels(self, *outputs: str) -> dict[str, bytes]:
        """As `run`, but for a GPU's kernels if there is one. OpenCL's "asm" is its C."""
        gpu, found = gpu_of(self.module), llvmx.gpu_kernels_of(self.module)
        if not gpu or not found:
            return self.run(*outputs)
        if gpu.api == "opencl":
            source = opencl_source(found[0], llvmx.signature_of(self.module).errors)
            return {**(self.run("ll") if "ll" in outputs else {}), "asm": source.encode()}
        job = for_gpu(self._job([print_module(found[0])], outputs), found[0], gpu)
        return self._results(job, Metadata(with_places=False))

    def _results(self, job: Job, metadata: Metadata) -> dict[str, bytes]:
        try:
            results = (run_in_subprocess if self._must_run_apart else run_here)(job)
        except CompileError as error:
            if isinstance(names := self.module.attributes.get(llvmx.AUTHORS_CODE), ArrayAttr):
                error.message += f"; check the LLVM form of {' and of '.join(map(str, names))}"
            raise
        self.remarks = metadata.remarks(results.get("messages", b"").decode(errors="replace"))
        return results

    @property
    def _must_run_apart(self) -> bool:
        has_authors_code = llvmx.AUTHORS_CODE in self.module.attributes
        return bool(_flags(self.options) or self.options.features or has_authors_code)

    def _job(self, texts: list[str], outputs: tuple[str, ...], **fields: Any) -> Job:
        target, options = self.target, self.options
        # The loop vectorizer skips loops that a schedule has vectorized, and serves the rest.
        tuning = {
            "loop_vectorization": bool(options.loop_vectorize),
            "loop_interleaving": bool(options.loop_vectorize),
            "slp_vectorization": bool(options.slp_vectorize),
            "loop_unrolling": bool(options.unroll),
        }
        machine = target.triple, target.cpu, target.tuned_features, target.abi
        fields["hides_masks"] = _may_have_avx512(target)
        return Job(texts, *machine, outputs, options.opt_level, tuning, _flags(options), **fields)

    def _objects(self) -> list[bytes]:
        parts, processes = divide_functions(self.module, usable_cores())
        if processes == 1 or self._must_run_apart:
            return [self.run("object")["object"]]
        jobs = (self._job([text], ("object",)) for text in print_parts(self.module, parts))
        return [results["object"] for results in run_shared(jobs, processes - 1)]

    def text(self) -> str:
        return self.run_kernels("ll")["ll"].decode()

    def assembly(self) -> str:
        return self.run_kernels("asm")["asm"].decode()

    def image(self) -> Image:
        signature = llvmx.signature_of(self.module)
        offload = offload_of(self.module)
        target, kernels = self.target, llvmx.gpu_kernels_of(self.module)
        gpu = kernels and replace(kernels[1], text=self.assembly())
        objects = [compile_source(source, target) for source in offload.sources]
        with ThreadPoolExecutor(1) as executor:  # neither LLVM nor NumPy holds the GIL
            weights = executor.map(lambda each: aligned(each.stored()), self.weights.values())
            objects = (*self._objects(), *objects)
        return Image(
            signature,
            target,
            objects,
            dict(zip(self.weights, weights, strict=True)),
            Offload.from_json(offload.to_json()),  # with nothing left that holds on to the IR
            replace(self.options, cpu=target.cpu, features=target.features),
            self.remarks,
            compiled_pool(),
            gpu=gpu,
        )
