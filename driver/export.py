"""`Program.export`: a program as files that plain C can call, with no runtime library."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from xdsl.context import Context
from xdsl.dialects import llvm
from xdsl.dialects.builtin import IntegerAttr, ModuleOp, StringAttr, i64

from ..backends.c.compiler import compile_source, link
from ..backends.c.header import Interface
from ..backends.c.portable import portable_source
from ..backends.llvm.codegen import MachineCode
from ..backends.llvm.embedding import Embedding
from ..dialects import device, llvmx, loop
from ..dialects.locations import place_of
from ..passes.device.memory import DATA_BYTES
from ..passes.pipelines import NOT_FOR_C, lower
from ..passes.rewriting import ops_in
from ..runtime.pool import PARALLEL_FOR, pool_source
from ..support import c_text
from ..support.errors import CompileError, InputError
from ..support.files import replacing

_Files = dict[str, Sequence[bytes | bytearray | memoryview]]
_C_LIBRARY = (
    "main",
    "memcpy",
    "memmove",
    "memset",
    "malloc",
    "free",
    "exp",
    "log",
    "pow",
    "lamina",
)


def export(
    context: Context,
    source: ModuleOp,
    folder: Path,
    name: str,
    *,
    shared: bool,
    portable: bool,
    max_bytes: int | None,
) -> list[Path]:
    if not isinstance(name, str) or not c_text.is_identifier(name) or name in _C_LIBRARY:
        raise InputError(f"the name {name!r} is not a C identifier that is free to use")
    if device.gpu_of(source):
        raise CompileError("an export has no runtime, and so cannot drive a GPU; use save")
    _check_writable(folder)
    if max_bytes is not None:
        if type(max_bytes) is not int or not 0 < max_bytes < 2**31:
            raise InputError(f"max_bytes must be a number from 1 to 2^31 - 1, not {max_bytes!r}")
        source = source.clone()
        source.attributes[DATA_BYTES] = IntegerAttr(max_bytes, i64)
    module = source.clone()
    lower(context, module, "device")
    for op in ops_in(module, device.HeapOp):
        if not loop.buffer_of(op.result).space:
            raise CompileError(
                "an export allocates nothing, but a buffer is in a recursive kernel, or its size "
                "depends on data; give the size a bound, as in min(n, 1000), or declare max_bytes",
                place_of(op),
            )
    module.attributes[llvmx.EXPORT] = StringAttr(name)
    lower(context, module)
    files = _native_files(module, name, shared=shared)
    if portable:
        plain = source.clone()
        device.set_target(plain, replace(device.target_of(plain), threads=1))
        lower(context, plain, "device", without=NOT_FOR_C)
        files[f"{name}.c"] = [portable_source(plain, name).encode()]
    return _write_all(folder, files)


def _native_files(module: ModuleOp, name: str, *, shared: bool) -> _Files:
    code, sources = MachineCode(module), device.offload_of(module).sources
    target, signature = code.target, llvmx.signature_of(module)
    used = {
        op.sym_name.data for op in module.ops if isinstance(op, llvm.FuncOp) and not op.body.blocks
    }
    if name in used:
        raise InputError(f"the name {name!r} is that of a C function which the program calls")
    embedding, has_pool = Embedding(code.weights, f"{name}.bin"), PARALLEL_FOR in used
    public = [name, f"{name}_workspace_size", f"{name}_error"]
    results = code.run(
        *("ll", "asm", "object"),
        linked=(embedding.early_text(), *[pool_source(target.architecture)] * has_pool),
        prefix=f"{name}_",
        public=public,
        late_text=embedding.late_text(),
    )
    # An older assembler refuses the names of RISC-V extensions that LLVM has split off.
    assembly = re.sub(rb"(?m)^\t\.attribute\t5, .*\n", b"", results["asm"])
    native = embedding.filled(results["object"])
    if sources:
        native = link(
            [native, *(compile_source(x, target) for x in sources)],
            target,
            "-r",
            "-nostdlib",
            public=public,
        )
    libraries = [
        *filter(None, (each for _, each in signature.externs)),
        *(x for s in sources for x in s.libraries),
    ]
    flags = [
        "-lm",
        *["-pthread"] * has_pool,
        *(x if os.sep in x else f"-l:{x}" for x in dict.fromkeys(libraries)),
    ]
    notes = [
        f"For {target.triple}, on {target.cpu}, with {target.threads if has_pool else 1} "
        "thread(s).",
        f"Link {name}.o with {' '.join(flags)}.",
        *[f"{name}.s reads {name}.bin: assemble it in this folder, or with -Wa,-I<folder>."]
        * bool(embedding.large),
        *(f"{name}.s also needs {name}.{each.backend}.c." for each in sources),
    ]
    files: _Files = {
        f"{name}.h": [Interface(name, signature).header(notes).encode()],
        f"{name}.o": [native],
        f"{name}.s": [
            assembly,
            "".join(f"{line}\n" for line in embedding.assembly()).encode(),
        ],
        f"{name}.ll": [results["ll"], embedding.as_module_assembly().encode()],
        **{f"{name}.{each.backend}.c": [each.text.encode()] for each in sources},
    }
    if embedding.large:
        files[embedding.side_file] = list(embedding.large.values())
    if shared:  # the pool's workers never stop, so its code must stay
        files[f"lib{name}.so"] = [link([native], target, "-shared", "-Wl,-z,nodelete", *flags)]
    return files


def _check_writable(folder: Path) -> None:
    existing = next(path for path in (folder, *folder.absolute().parents) if os.path.exists(path))
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        raise InputError(
            f"cannot write there, since {existing} is not a writable folder", str(folder)
        )


def _write_all(
    folder: Path, files: Mapping[str, Sequence[bytes | bytearray | memoryview]]
) -> list[Path]:
    """No file takes its place until all are whole."""
    paths, is_new = [folder / name for name in files], not folder.exists()
    try:
        if taken := next((path for path in paths if path.is_dir()), None):
            raise InputError("cannot write the file, since it is a folder", str(taken))
        folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            for path, parts in zip(paths, files.values(), strict=True):
                file = stack.enter_context(replacing(path))
                file.writelines(parts)
                file.flush()
    except OSError as error:
        raise InputError(f"cannot make the folder: {error.strerror}", str(folder)) from None
    finally:
        if is_new:
            with suppress(OSError):
                folder.rmdir()  # only if nothing was written
    return paths
