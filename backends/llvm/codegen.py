"""Runs LLVM: from the LLVM dialect to optimized text, assembly, or a loadable image."""

from __future__ import annotations

from functools import cached_property

import llvmlite.binding as binding
from xdsl.dialects import llvm
from xdsl.dialects.builtin import ModuleOp

from ...dialects import llvmx
from ...dialects.constants import ConstantAttr
from ...dialects.device import offload_of, target_of
from ...runtime.image import Image
from ...runtime.regions import Offload
from ...support.archive import aligned
from ...support.errors import CompileError
from ..c.compiler import compile_source
from .printer import print_module

_LEVEL = 2


class MachineCode:
    """Takes a module in the LLVM dialect. Each form of it is made when first asked for."""

    def __init__(self, module: ModuleOp) -> None:
        self._module = module
        self._target = target_of(module)

    @cached_property
    def _machine(self) -> binding.TargetMachine:
        binding.initialize_all_targets()
        binding.initialize_all_asmprinters()
        target = self._target
        try:
            architecture = binding.Target.from_triple(target.triple)
        except RuntimeError as error:
            raise CompileError(f"LLVM has no target {target.triple!r}: {error}") from None
        return architecture.create_target_machine(
            target.cpu, target.features, _LEVEL, reloc="pic", codemodel="small"
        )

    @cached_property
    def optimized(self) -> binding.ModuleRef:
        header = f'target triple = "{self._machine.triple}"\n'
        header += f'target datalayout = "{self._machine.target_data}"\n'
        try:
            module = binding.parse_assembly(
                header + print_module(self._module), binding.create_context()
            )
            module.verify()
        except RuntimeError as error:
            raise CompileError(f"LLVM rejects the module: {str(error).strip()}") from None
        # Schedules have decided what to vectorize and unroll, and there LLVM's guesses only cost
        # time. Its loop vectorizer skips their loops, and serves those that are written by hand.
        tuning = binding.create_pipeline_tuning_options(_LEVEL)
        tuning.loop_vectorization = tuning.loop_interleaving = True
        tuning.loop_unrolling = tuning.slp_vectorization = False
        builder = binding.create_pass_builder(self._machine, tuning)
        builder.getModulePassManager().run(module, builder)
        return module

    def text(self) -> str:
        return str(self.optimized)

    def assembly(self) -> str:
        return self._machine.emit_assembly(self.optimized)

    def image(self) -> Image:
        signature = self._module.attributes.get(llvmx.SIGNATURE)
        if not isinstance(signature, llvmx.SignatureAttr):
            raise CompileError(f"the module has no {llvmx.SIGNATURE}, so it cannot be called")
        weights = {
            op.sym_name.data: aligned(weight.data.values)
            for op in self._module.ops
            if isinstance(op, llvm.GlobalOp)
            and isinstance(weight := op.attributes.get(llvmx.WEIGHT), ConstantAttr)
        }
        offload, code = offload_of(self._module), self._machine.emit_object(self.optimized)
        objects = tuple(compile_source(source, self._target) for source in offload.sources)
        # As they will be when saved, with nothing left that holds on to the IR.
        return Image(
            signature.data,
            self._target,
            code,
            weights,
            Offload.from_json(offload.to_json()),
            objects,
        )
