"""What a converter sees of a node, and the table that converters go in."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from ...lang.measure import measure
from ...lang.tensor import Tensor, value_of
from ...lang.tracer import known_facts
from ...support import sizes
from ...support.dtypes import DType
from ...support.errors import CompileError
from ...support.sizes import Size
from . import messages
from .files import read_sparse_tensor, read_tensor
from .packed import Packed
from .schemas import Signature, signature_for

if TYPE_CHECKING:
    from .scopes import GraphScope

STANDARD = ("", "ai.onnx")
MICROSOFT = "com.microsoft."
"""What the name of one of ONNX Runtime's own operators starts with, in a table of converters."""
_REQUIRED: Any = object()
_ATTRIBUTE_FIELDS = {
    "FLOAT": "f",
    "INT": "i",
    "STRING": "s",
    "TENSOR": "t",
    "GRAPH": "g",
    "SPARSE_TENSOR": "sparse_tensor",
    "TYPE_PROTO": "tp",
}
"""The field that holds each type of attribute. That of a list has the name of its type."""


def kind_of(node: messages.NodeProto) -> str:
    """The name of a node's operator, after its domain unless that is the standard's."""
    return node.op_type if node.domain in STANDARD else f"{node.domain}.{node.op_type}"


class Node:
    def __init__(
        self, proto: messages.NodeProto, inputs: Sequence[Any], scope: GraphScope, label: str
    ) -> None:
        self.kind, self.label = proto.op_type, label
        self.opset = scope.opset
        self.output_count = len(proto.output)
        self.first_output_only = not any(proto.output[1:])
        self.unread = {attribute.name: attribute for attribute in proto.attribute}
        """An attribute that no converter asks for could change the meaning, so it is refused."""
        self.scope, self.proto = scope, proto
        self.declared = list(inputs)
        """Its inputs, in the model's dtypes. Each is a tensor, a sequence, or None."""
        self.operands = self.declared
        """What the converter works on, which may have float32 in place of 16-bit floats."""
        self._attributes = dict(self.unread)

    @property
    def signature(self) -> Signature:
        return signature_for(kind_of(self.proto), self.opset)

    def tensors(self) -> Iterator[Tensor]:
        """All among its declared inputs, also those in sequences."""
        for value in self.declared:
            yield from value if isinstance(value, list) else [value] * isinstance(value, Tensor)

    def result_dtype(self, position: int) -> DType | None:
        """The dtype of the input that the schema gives the same type as this result, if any."""
        wanted = self.signature.output_type(position)
        for n, value in enumerate(self.declared):
            if isinstance(value, Tensor) and self.signature.input_type(n) == wanted:
                return value.dtype
        # Without a past state, LinearAttention's state has the type of its query.
        return self.declared[0].dtype if self.kind == "LinearAttention" else None

    def check_inputs(self) -> None:
        """Refuses what converters would let by: an input of another opset, and mixed dtypes."""
        signature, first = self.signature, {}
        for position, tensor in enumerate(self.operands):
            if not isinstance(tensor, Tensor):
                continue
            if not signature.takes(position):
                raise CompileError(f"{self.kind} has no input {position} in opset {self.opset}")
            dtype = first.setdefault(signature.input_type(position), tensor.dtype)
            if dtype is not tensor.dtype and not signature.is_mixed(position):
                raise CompileError(f"{self.kind} cannot mix {dtype} and {tensor.dtype}")

    def __getitem__(self, position: int) -> Tensor:
        tensor = self.optional(position)
        if tensor is None:
            raise CompileError(f"{self.kind} is missing its input {position}")
        return tensor

    def optional(self, position: int) -> Tensor | None:
        value = self.operands[position] if position < len(self.operands) else None
        if isinstance(value, list | Packed):
            raise CompileError(f"input {position} of {self.kind} must be a tensor, not a sequence")
        return value

    def as_declared(self, position: int) -> Tensor:
        """An input in the model's dtype, for a converter that keeps a large weight in 16 bits."""
        return self[position] if self.optional(position) is None else self.declared[position]

    def sequence(self, position: int) -> list[Tensor] | Packed:
        if not isinstance(value := self.operands[position], list | Packed):
            raise CompileError(f"input {position} of {self.kind} must be a sequence")
        return value

    @property
    def inputs(self) -> list[Tensor]:
        return [self[position] for position in range(max(len(self.operands), 1))]

    def attribute(self, name: str, default: Any = _REQUIRED) -> Any:
        self.unread.pop(name, None)
        if name not in self._attributes:
            if default is _REQUIRED:
                raise CompileError(f"{self.kind} is missing its attribute {name!r}")
            return default
        value = _attribute_value(self._attributes[name])
        if isinstance(value, messages.TensorProto):
            return read_tensor(value, self.scope.model.folder)
        if isinstance(value, messages.SparseTensorProto):
            return read_sparse_tensor(value, self.scope.model.folder)
        if isinstance(value, list) and value and isinstance(value[0], bytes):
            return [each.decode(errors="replace") for each in value]
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def ignore(self, *names: str) -> None:
        """For attributes that do not change the result."""
        for name in names:
            self.unread.pop(name, None)

    def known(self, position: int) -> list[Any] | None:
        """An input's numbers or sizes, if they are known before the program runs."""
        contents = value_of(self[position]).known
        if contents is None:
            return None
        values = contents.reshape(-1).tolist()
        return [*map(known_facts().simplify, values)] if contents.dtype == object else values

    def values(self, position: int) -> list[Any]:
        """For an input that decides a rank or an axis. It may have the program compiled for it."""
        values = self.known(position)
        if values is None:
            self.scope.model.ask_for(self.declared[position], f"input {position} of {self.kind}")
            values = self.scope.model.questions.values(self[position])
        if values is None:
            raise CompileError(
                f"{self.kind} needs its input {position} at compile time, but it depends on more "
                "than constants, fixed sizes and small inputs"
            )
        return values

    def partly_known(self, position: int) -> list[Any]:
        """None for each element that is not known, as a concatenation may have some that are."""
        if (known := self.known(position)) is not None or not isinstance(self[position].size, int):
            return known or self.values(position)
        if (joined := self.maker(position, "Concat")) and self[position].ndim == 1:
            return [x for n in range(len(joined.operands)) for x in joined.partly_known(n)]
        return [None] * sizes.evaluate(self[position].size, {})

    def maker(self, position: int, kind: str) -> Node | None:
        """The node that gave an input, if it is of this kind."""
        if self.optional(position) is None:
            return None
        found = self.scope.model.makers.get(self.declared[position]._value)
        return found if found and found.kind == kind and found.proto.domain in STANDARD else None

    def extents(self, position: int, *, signed: bool = False) -> list[Size]:
        """For an input of sizes, or of `signed` positions. Any that data decides is a symbol."""
        return measured(self.partly_known(position), self[position], signed=signed)

    def extent(self, position: int, *, signed: bool = False) -> Size:
        if len(found := self.extents(position, signed=signed)) != 1:
            raise CompileError(f"input {position} of {self.kind} must be a single number")
        return found[0]

    def scalar(self, position: int) -> Any:
        values = self.values(position)
        if len(values) != 1:
            raise CompileError(f"input {position} of {self.kind} must be a single number")
        return values[0]

    def listed(
        self,
        name: str,
        position: int,
        since: int,
        default: Any = _REQUIRED,
        read: Callable[[int], list[Any]] | None = None,
    ) -> list[Any]:
        """A list that was an attribute, and became an input in the opset `since`."""
        if self.opset < since:
            return self.attribute(name, default)
        if self.optional(position) is None and default is not _REQUIRED:
            return default
        return (read or self.values)(position)

    def offsets(self, position: int) -> list[Size]:
        return self.extents(position, signed=True)


def _attribute_value(attribute: messages.AttributeProto) -> Any:
    if attribute.ref_attr_name:
        raise ValueError(f"the attribute {attribute.name!r} refers to another, outside a function")
    kind = attribute.AttributeType.Name(attribute.type)
    if kind == "UNDEFINED":
        return None
    if kind.endswith("S"):
        return list(getattr(attribute, kind.lower()))
    return getattr(attribute, _ATTRIBUTE_FIELDS[kind])


def measured(known: Sequence[Any], values: Tensor, *, signed: bool = False) -> list[Size]:
    """Fills the gaps in what is known of a tensor of sizes."""
    gaps = [n for n, size in enumerate(known) if size is None]
    if not gaps:
        return list(known)
    values = values.reshape(-1)
    found = iter(measure(values if len(gaps) == len(known) else values[gaps], signed=signed))
    return [next(found) if size is None else size for size in known]


Converter = Callable[[Node], "Tensor | Sequence[Any]"]
C = TypeVar("C", bound=Converter)


class Table(dict[str, Converter]):
    """`@table.converts("Add")` registers a converter under one or more node types."""

    def converts(self, *kinds: str) -> Callable[[C], C]:
        def register(converter: C) -> C:
            self.update(dict.fromkeys(kinds, converter))
            return converter

        return register
