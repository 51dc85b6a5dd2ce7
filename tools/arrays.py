"""Arrays on the command line: read from files, made up, or written out."""

from __future__ import annotations

import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from ..runtime.signature import Signature
from ..support.dtypes import DType
from ..support.errors import InputError
from ..support.files import replacing


def read_inputs(signature: Signature, arguments: Iterable[str]) -> dict[str, np.ndarray]:
    """Each argument is `name=file.npy`, or a `.npz` of named arrays, or the one input's `.npy`."""
    names = [parameter.name for parameter in signature.inputs]
    inputs: dict[str, np.ndarray] = {}
    for argument in arguments:
        name = max((x for x in names if argument.startswith(f"{x}=")), key=len, default=None)
        if name is None and "=" in argument and not Path(argument).exists():
            name = argument.partition("=")[0]  # the program will say that it has no such input
        path = argument if name is None else argument[len(name) + 1 :]
        found = _read_arrays(path)
        if isinstance(found, np.ndarray):
            if name is None and len(names) != 1:
                raise InputError(f"say which input it is, as in NAME={path}", path)
            found = {name or names[0]: found}
        elif name is not None:
            if name not in found and len(found) != 1:
                raise InputError(f"the file has no array named {name!r}", path)
            found = {name: found.get(name, next(iter(found.values())))}
        if repeated := found.keys() & inputs.keys():
            raise InputError(f"input {min(repeated)!r} is given twice")
        inputs |= found
    for each in signature.inputs:  # a .npy file has no name for bfloat16
        if (
            each.spec.dtype is DType.bf16
            and each.name in inputs
            and inputs[each.name].dtype == "V2"
        ):
            inputs[each.name] = inputs[each.name].view(DType.bf16.numpy)
    return inputs


def read_constants(arguments: Iterable[str]) -> dict[str, np.ndarray]:
    """Each argument is `name=file.npy`."""
    constants = {}
    for name, _, path in (argument.partition("=") for argument in arguments):
        if not path or not isinstance(array := _read_arrays(path), np.ndarray):
            raise InputError(f"--constant takes NAME=FILE, with a .npy file, for {name!r}")
        constants[name] = array
    return constants


def _read_arrays(path: str) -> np.ndarray | dict[str, np.ndarray]:
    try:
        content = np.load(path, allow_pickle=False)
        if isinstance(content, np.ndarray):
            return content
        with content:
            return dict(content)
    except OSError as error:
        raise InputError(f"cannot read the file: {error.strerror or error}", path) from None
    except (ValueError, EOFError, zipfile.BadZipFile):
        raise InputError("not a .npy or .npz file of numbers, or cut short", path) from None


def write_outputs(path: Path, names: Sequence[str], arrays: Sequence[np.ndarray]) -> None:
    if path.suffix == ".npy" and len(arrays) != 1:
        raise InputError(f"a .npy file holds one array, and there are {len(arrays)}", str(path))
    with replacing(path) as file:
        if path.suffix == ".npy":
            np.save(file, arrays[0])
            return
        with zipfile.ZipFile(file, "w") as archive:  # `np.savez` refuses some names
            for name, array in dict(zip(names, arrays, strict=True)).items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
