"""From kernels in the LLVM dialect to PTX, which needs neither a GPU nor NVIDIA's compiler."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from xdsl.dialects import llvm
from xdsl.dialects.builtin import ModuleOp

from ...passes.llvm.nvptx import LIBRARY_PREFIX, TRIPLE
from ...passes.rewriting import functions_in
from ...support.errors import CompileError
from ...support.llvm.jobs import Job
from ...support.targets.gpus import Gpu


def for_gpu(job: Job, kernels: ModuleOp, gpu: Gpu) -> Job:
    """Changes a job for the host into one for the GPU's kernels, with the same options."""
    functions = functions_in(kernels, llvm.FuncOp)
    missing = [each.sym_name.data for each in functions if not each.body.blocks]
    job = replace(job, triple=TRIPLE, cpu=gpu.architecture, features="", abi="", hides_masks=False)
    job = replace(job, tuning={**job.tuning, "loop_vectorization": False})
    if not missing:
        return job
    if (libdevice := find_libdevice()) is None:
        raise CompileError(
            f"{missing[0].removeprefix(LIBRARY_PREFIX)} on CUDA needs NVIDIA's libdevice, which "
            "Lamina's extra 'cuda' has, as in pip install '.[cuda]'"
        )
    public = [each.sym_name.data for each in functions if each.body.blocks]
    return replace(job, bitcode=[libdevice], prefix="lamina_", public=public)


def find_libdevice() -> bytes | None:
    """NVIDIA's math library as LLVM bitcode, if it is installed."""
    try:
        from cuda.pathfinder import find_bitcode_lib

        return Path(find_bitcode_lib("device")).read_bytes()
    except (ImportError, RuntimeError, OSError):
        return None
