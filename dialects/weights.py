"""Where printed IR keeps its large constants: in a side file, or at the end of the text."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from xdsl.dialects.builtin import BytesAttr, ModuleOp, StringAttr
from xdsl.ir import Dialect
from xdsl.irdl import IRDLOperation, irdl_op_definition, prop_def
from xdsl.parser import Parser
from xdsl.printer import Printer

from ..support.archive import aligned, raw_bytes, read_archive, write_archive
from ..support.constants import Constant, Journal, is_weight
from ..support.dtypes import TensorSpec, check_constant_size
from ..support.errors import CompileError, InputError
from ..support.files import note_read
from . import syntax
from .constants import ConstantAttr
from .shortcuts import walk

SIDE_FILE = "lamina.weights"
"""The attribute of a printed module that names its side file."""
_KIND = "weights"


@irdl_op_definition
class DataOp(IRDLOperation):
    """Holds the bytes of a large constant, in hexadecimal, at the end of a module's text.

    `lamina.data "name" "0000803f"`

    If it has the bytes of only one element, all the elements have that value. The op exists only in
    text: reading a module loads the constant, and removes the op.
    """

    name = "lamina.data"

    constant = prop_def(StringAttr)
    digits = prop_def(StringAttr)

    @staticmethod
    def of(constant: Constant) -> DataOp:
        values = constant.values
        digits = raw_bytes(values if any(values.strides) else values.flat[:1]).hex()
        return DataOp.create(
            properties={"constant": StringAttr(constant.name), "digits": StringAttr(digits)}
        )

    def values(self, spec: TensorSpec) -> np.ndarray:
        shape = [size for size in spec.shape if isinstance(size, int)]
        try:
            flat = np.frombuffer(bytes.fromhex(self.digits.data), spec.dtype.numpy)
            if flat.size != 1:
                return aligned(flat.reshape(shape))
        except ValueError:
            raise CompileError(f"the data of {self.constant.data!r} is not a {spec}") from None
        check_constant_size(spec)
        return np.broadcast_to(flat[0], shape)

    @classmethod
    def parse(cls, parser: Parser) -> DataOp:
        texts = {key: StringAttr(parser.parse_str_literal()) for key in ("constant", "digits")}
        return cls.create(properties=texts)

    def print(self, printer: Printer) -> None:
        # xDSL would print the digits one by one.
        printer.print_string(f' {syntax.format_string(self.constant.data)} "{self.digits.data}"')


Lamina = Dialect("lamina", [DataOp])


def _constants(module: ModuleOp) -> Iterator[Constant]:
    for op in walk(module):
        for attribute in (*op.properties.values(), *op.attributes.values()):
            if isinstance(attribute, ConstantAttr):
                yield attribute.data


def large_constants(module: ModuleOp) -> dict[str, Constant]:
    """The constants that print as a name, by that name."""
    return {constant.name: constant for constant in _constants(module) if not constant.is_inline}


def write_side_file(path: Path, constants: dict[str, Constant]) -> None:
    write_archive(path, _KIND, None, {name: each.values for name, each in constants.items()})


def load_weights(module: ModuleOp, folder: Path) -> None:
    """Gives each named constant its values. A relative side file is looked for in `folder`."""
    side_file = module.attributes.pop(SIDE_FILE, None)
    embedded: dict[str, DataOp] = {}
    for op in [op for op in module.ops if isinstance(op, DataOp)]:
        embedded[op.constant.data] = op
        op.detach()
    for constant in _constants(module):
        if not constant.is_loaded and constant.name in embedded:
            constant.load(embedded[constant.name].values(constant.spec))
    if not (missing := [constant for constant in _constants(module) if not constant.is_loaded]):
        return
    if not isinstance(side_file, StringAttr | BytesAttr):
        raise CompileError(
            f"the constant {missing[0].name!r} needs a side file ({SIDE_FILE}) or {DataOp.name}"
        )
    path = folder / os.fsdecode(side_file.data)
    note_read(path)
    try:
        _, arrays = read_archive(path, _KIND)
    except InputError as error:
        raise CompileError(f"its side file {path}: {error.message}") from None
    for constant in (each for each in missing if not each.is_loaded):  # two ops may share one
        if constant.name not in arrays:
            raise CompileError(f"its side file {path} has no constant {constant.name!r}")
        constant.load(arrays[constant.name])


def watch_weights(module: ModuleOp, journal: Journal) -> list[Constant]:
    """Replaces a module's weights by inputs of a journal, and returns the old ones, by number.

    Its other constants are replaced by copies that no journal watches.
    """
    weights, images = list[Constant](), dict[Constant, ConstantAttr]()

    def image(constant: Constant) -> Constant:
        if not is_weight(constant.spec.dtype, constant.count):
            return Constant.of(constant.values)
        weights.append(constant)
        return journal.input(len(weights) - 1, constant.stored())

    for table in (each for op in walk(module) for each in (op.properties, op.attributes)):
        for name, attribute in table.items():
            if type(attribute) is ConstantAttr and (constant := attribute.data).is_loaded:
                if (new := images.get(constant)) is None:
                    new = images[constant] = ConstantAttr(image(constant))
                table[name] = new
    return weights
