"""Reading a model, and its tensors from wherever they are stored."""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError, Message
from onnx import helper, numpy_helper
from onnx.serialization import registry

from ...dialects.constants import check_constant_size
from ...support.archive import aligned_empty, raw_bytes
from ...support.dtypes import DType
from ...support.errors import CompileError
from ...support.files import note_read
from ...support.text import decode_text

_UNREAD = ("metadata_props", "value_info")
_TEXT_ERRORS = (
    *(json_format.ParseError, text_format.ParseError, onnx.parser.ParseError),
    *(ValueError, IndexError, RuntimeError),  # from numbers, and from deep nesting
)
_MAX_QUOTED = 300


def read_model(path: Path) -> onnx.ModelProto:
    """In the format that `onnx` takes the file's suffix to mean: binary, text or JSON."""
    form = registry.get_format_from_file_extension(path.suffix.lower()) or "protobuf"
    try:
        data = path.read_bytes()
        if form != "protobuf":
            data = decode_text(data, None, CompileError).encode()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # it calls its own text format experimental
            return onnx.load_model_from_string(data, form)
    except OSError as error:
        raise CompileError(f"cannot read the file: {error.strerror}") from None
    except DecodeError:
        raise CompileError("the file is not an ONNX model, or is cut short") from None
    except _TEXT_ERRORS as error:
        is_bytes = isinstance(error, onnx.parser.ParseError) and isinstance(error.args[0], bytes)
        text = error.args[0].decode(errors="replace") if is_bytes else str(error)
        reason = " ".join(text.split())[:_MAX_QUOTED]
        raise CompileError(f"the file is not an ONNX model, or is cut short: {reason}") from None


def _parts(message: Message) -> Iterator[Message]:
    """The message and all those in it, but for those that the importer never reads."""
    yield message
    for field in message.DESCRIPTOR.fields:
        if field.type == field.TYPE_MESSAGE and field.name not in _UNREAD:
            value = getattr(message, field.name)
            for part in (
                [value] * message.HasField(field.name) if isinstance(value, Message) else value
            ):
                yield from _parts(part)


def check_model(model: onnx.ModelProto, folder: Path | None) -> None:
    """Refuses names that are not UTF-8, and keeps commands from replacing any side file."""
    for part in _parts(model):
        _check_text(part)
        is_entry = isinstance(part, onnx.StringStringEntryProto)
        if folder and is_entry and part.key == "location" and "\0" not in part.value:
            note_read(folder / part.value)


def _check_text(message: Message) -> None:
    """Protobuf gives bytes for a name that is not UTF-8."""
    for field in message.DESCRIPTOR.fields:
        if field.type == field.TYPE_STRING and field.name != "doc_string":
            value = getattr(message, field.name)
            for text in [value] if isinstance(value, str | bytes) else value:
                if isinstance(text, bytes):
                    raise CompileError(f"the {field.name} {text!r} is not UTF-8")


def read_dtype(code: int) -> DType:
    try:
        return DType(helper.tensor_dtype_to_np_dtype(code).name)
    except (KeyError, ValueError):
        names = onnx.TensorProto.DataType
        name = names.Name(code).lower() if code in names.values() else code  # pyright: ignore[reportArgumentType]
        raise CompileError(f"the dtype {name} is not supported") from None


def read_tensor(tensor: onnx.TensorProto, folder: Path | None) -> np.ndarray:
    """`folder` holds the model's side files. It is None for a model that came from no file."""
    dtype, shape = read_dtype(tensor.data_type), tuple(tensor.dims)
    if any(size < 0 for size in shape):
        raise CompileError(f"the tensor {tensor.name!r} has a negative size: {list(shape)}")
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        return _read_external(tensor, dtype, shape, folder)
    try:
        return numpy_helper.to_array(tensor)
    except ValueError:
        raise CompileError(f"the data of {tensor.name!r} does not match {dtype[shape]}") from None


def read_sparse_tensor(sparse: onnx.SparseTensorProto, folder: Path | None) -> np.ndarray:
    values, indices = read_tensor(sparse.values, folder), read_tensor(sparse.indices, folder)
    check_constant_size(DType.of(values.dtype)[tuple(sparse.dims)])
    try:
        array = np.zeros(tuple(sparse.dims), values.dtype)
        array.put(
            indices if indices.ndim == 1 else np.ravel_multi_index(indices.T, array.shape), values
        )
    except (ValueError, IndexError, TypeError):
        raise CompileError(f"the indices of {sparse.values.name!r} do not fit its shape") from None
    return array


def _read_external(
    tensor: onnx.TensorProto, dtype: DType, shape: tuple[int, ...], folder: Path | None
) -> np.ndarray:
    """Copies and does not map, so that writing the model again cannot change a compiled program."""
    fields = {entry.key: entry.value for entry in tensor.external_data}
    name, size = fields.get("location", ""), math.prod(shape) * dtype.itemsize
    subject = f"the side file {name!r}, which holds {tensor.name!r},"
    if folder is None:
        raise CompileError(f"{subject} was not loaded; compile the model from its path")
    relative = Path(os.path.normpath(name))
    if relative.is_absolute() or relative.parts[:1] in ((), ("..",)) or "\0" in name:
        raise CompileError(f"{subject} is not inside the model's folder")
    offset = fields.get("offset", "0")
    if not offset.isdecimal() or fields.get("length", str(size)) != str(size):
        raise CompileError(
            f"{subject} is given an offset or length that is wrong for {dtype[shape]}"
        )
    try:
        with (folder / relative).open("rb") as file:
            if os.fstat(file.fileno()).st_size < int(offset) + size:
                raise CompileError(f"{subject} is cut short")
            array = aligned_empty(shape, dtype.numpy)
            file.seek(int(offset))
            file.readinto(raw_bytes(array))
    except OSError as error:
        raise CompileError(f"{subject} cannot be read: {error.strerror}") from None
    return array
