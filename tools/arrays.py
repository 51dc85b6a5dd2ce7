"""Arrays on the command line: read from files, made up, or written out."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Collection, Iterable, Sequence
from io import BytesIO
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..runtime.signature import Signature
from ..support.errors import InputError, located
from ..support.files import note_read, replacing
from ..support.text import decode_text

_TENSOR_SUFFIXES = {
    ".pb": "protobuf",
    **dict.fromkeys((".txtpb", ".textproto", ".prototxt", ".pbtxt"), "textproto"),
    **dict.fromkeys((".json", ".onnxjson"), "json"),
}
"""The forms in which `onnx` stores a tensor."""
_NOT_NUMPY = "not a .npy or .npz file of numbers, or damaged or cut short"
_SHOWN = 6


def read_inputs(signature: Signature, arguments: Iterable[str]) -> dict[str, np.ndarray]:
    """Each argument is `name=file`, or a file that names its arrays, or the one input's file."""
    names = [parameter.name for parameter in signature.inputs]
    inputs: dict[str, np.ndarray] = {}
    for argument in arguments:
        name = max((x for x in names if argument.startswith(f"{x}=")), key=len, default=None)
        if name is None and "=" in argument and not os.path.exists(argument):
            name = argument.partition("=")[0]  # the program will say that it has no such input
        path = argument if name is None else argument[len(name) + 1 :]
        found = _read_arrays(path, names)
        if isinstance(found, np.ndarray):
            if name is None and len(names) - bool(signature.seed) != 1:
                raise InputError(f"say which input it is, as in NAME={path}", path)
            found = {name or names[0]: found}
        elif name is not None:
            if name not in found and len(found) != 1:
                raise InputError(f"the file has no array named {name!r}", path)
            found = {name: found.get(name, next(iter(found.values())))}
        if repeated := found.keys() & inputs.keys():
            raise InputError(f"input {min(repeated)!r} is given twice")
        inputs |= found
    for each in signature.inputs:  # a .npy file has no name for the dtypes of `ml_dtypes`
        dtype = each.spec.dtype.numpy
        if dtype.kind == "V" and each.name in inputs and inputs[each.name].dtype == dtype.str:
            inputs[each.name] = inputs[each.name].view(dtype)
    return inputs


def read_constants(arguments: Iterable[str]) -> dict[str, np.ndarray]:
    """Each argument is `name=file`, for a file of one array."""
    constants = {}
    for name, _, path in (argument.partition("=") for argument in arguments):
        if not path or not isinstance(array := _read_arrays(path), np.ndarray):
            raise InputError(f"--constant takes NAME=FILE, with a .npy or .pb file, for {name!r}")
        if name in constants:
            raise InputError(f"--constant {name!r} is given twice")
        constants[name] = array
    return constants


def _read_arrays(path: str, names: Collection[str] = ()) -> np.ndarray | dict[str, np.ndarray]:
    """An ONNX tensor comes with its name, if that is one of `names`."""
    note_read(path)
    try:
        if Path(path).suffix.lower() not in _TENSOR_SUFFIXES:
            return _read_numpy(path)
        name, array = _read_onnx_tensor(Path(path))
        return {name: array} if name in names else array
    except OSError as error:
        raise InputError(f"cannot read the file: {error.strerror or error}", path) from None
    except MemoryError as error:
        raise InputError(f"the file is damaged, or too large: {error}", path) from None


def _read_numpy(path: str) -> np.ndarray | dict[str, np.ndarray]:
    with open(path, "rb") as file:
        try:
            # NumPy seeks, which a pipe cannot.
            content = np.load(file if file.seekable() else BytesIO(file.read()), allow_pickle=False)
            if isinstance(content, np.ndarray):
                return content
            arrays = dict(content)
        except MemoryError:
            raise
        except Exception:  # those of zipfile, of each decompressor, and of Python's own parser
            raise InputError(_NOT_NUMPY, path) from None
    if not all(isinstance(each, np.ndarray) for each in arrays.values()):
        raise InputError(_NOT_NUMPY, path)
    return arrays


def _read_onnx_tensor(path: Path) -> tuple[str, np.ndarray]:
    import onnx  # a saved program needs it for nothing else

    from ..frontends.onnx.files import read_tensor

    data, form = path.read_bytes(), _TENSOR_SUFFIXES[path.suffix.lower()]
    if form != "protobuf":
        data = decode_text(data, str(path), InputError).encode()
    try:
        tensor = onnx.load_tensor_from_string(data, form)
    except Exception:  # each form's parser has its own
        tensor = None
    if not tensor or not tensor.data_type:
        raise InputError("not an ONNX tensor, or cut short", str(path))
    with located(str(path)):
        return tensor.name, np.array(read_tensor(tensor, path.parent))  # a kernel may write to it


def write_outputs(path: Path, names: Sequence[str], arrays: Sequence[np.ndarray]) -> None:
    """As a .npz file, unless the suffix names a form that holds one array."""
    suffix = path.suffix.lower()
    if suffix in (".npy", *_TENSOR_SUFFIXES) and len(arrays) != 1:
        raise InputError(f"a {suffix} file holds one array, and there are {len(arrays)}", str(path))
    with replacing(path) as file:
        if suffix in _TENSOR_SUFFIXES:
            import onnx

            tensor = onnx.numpy_helper.from_array(arrays[0], names[0])
            onnx.save_tensor(tensor, file, _TENSOR_SUFFIXES[suffix])
        elif suffix == ".npy":
            # Given a real file, NumPy writes past Python, and loses the cause of a failure.
            writer: Any = SimpleNamespace(write=file.write)
            np.save(writer, arrays[0])
        else:
            with zipfile.ZipFile(file, "w") as archive:  # `np.savez` refuses some names
                for name, array in dict(zip(names, arrays, strict=True)).items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, array)


def summary(name: str, array: np.ndarray) -> str:
    """Its type and first elements: integers exactly, and floats to six digits."""
    first = (f"{x:.6g}" if isinstance(x, float) else f"{x:d}" for x in array.flat[:_SHOWN].tolist())
    rest = ", ..." * (array.size > _SHOWN)
    return f"{name}: {array.dtype} {list(array.shape)} = [{', '.join(first)}{rest}]"
