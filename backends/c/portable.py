"""A whole program as one file of C99, for any compiler. It runs on one thread."""

from __future__ import annotations

from xdsl.dialects.builtin import ModuleOp

from ...dialects import device, loop
from ...passes.llvm.lower import find_signature
from ...runtime.regions import device_function
from ...support import c_text
from .emitter import ModuleEmitter
from .header import Interface


def portable_source(module: ModuleOp, name: str) -> str:
    """Takes a module whose loops are scalar, and whose memory is planned."""
    emitter = ModuleEmitter(module, name)
    interface = Interface(name, find_signature(emitter.entry, emitter.calls))
    parameters = [
        *(f"int64_t {each}" for each in interface.sizes),
        *(
            f"{c_text.type_name(loop.buffer_of(x).spec.dtype)} *{spelled}"
            for x, spelled in zip(emitter.entry.block.args, interface.names, strict=True)
        ),
    ]
    inner = f"{name}_main"
    body = emitter.text(
        f"static int {inner}({', '.join([*parameters, 'void *workspace'])})", interface.names
    )
    sources = [source.text for source in device.offload_of(module).sources]
    top = f'/* Written by Lamina. Compile it with -O3 -fno-strict-aliasing. */\n#include "{name}.h"'
    renames = [f"#define {symbol} {name}_{symbol}" for symbol in _back_end_symbols(module)]
    return "\n".join(
        (
            top,
            *renames,
            c_text.PRELUDE,
            *sources,
            body,
            interface.definitions(inner, emitter.errors),
        )
    )


def _back_end_symbols(module: ModuleOp) -> list[str]:
    offload = device.offload_of(module)
    verbs = ("allocate", "release", "upload", "download", "resident", "close")
    table = (
        device_function(x.backend, verb) for x in offload.sources if x.has_memory for verb in verbs
    )
    return [*(region.name for region in offload.regions), *table]
