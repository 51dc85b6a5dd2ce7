"""Writes the importer's tables of signatures from the installed `onnx` and `onnxruntime`."""

from types import SimpleNamespace

from onnx import defs
from onnxruntime.capi import onnxruntime_pybind11_state as runtime

from lamina.frontends.onnx.schemas import CONTRIB_TABLE, TABLE, Signature, schema_for

OLDEST = 7


def kinds():
    return sorted({x.name for x in defs.get_all_schemas_with_history() if not x.domain})


def text():
    newest = defs.onnx_opset_version()
    rows = [f"# `make docs` writes this file. It covers the opsets up to {newest}"]
    for kind in kinds():
        last = None
        for opset in range(OLDEST, newest + 1):
            if (signature := Signature.of(schema_for(kind, opset))) != last:
                rows.append(
                    " ".join((kind, str(opset), *signature.inputs, "->", *signature.outputs))
                )
            last = signature
    return "\n".join((*rows, ""))


def contrib_signature(schema):
    def renamed(parameters):
        return [
            SimpleNamespace(type_str=x.typeStr, is_homogeneous=x.isHomogeneous) for x in parameters
        ]

    inputs, outputs = renamed(schema.inputs), renamed(schema.outputs)
    return Signature.of(SimpleNamespace(inputs=inputs, outputs=outputs, max_input=schema.max_input))


def contrib_text():
    rows = []
    for schema in runtime.get_all_operator_schema():
        if schema.domain == "com.microsoft" or schema.name == "SimplifiedLayerNormalization":
            kind, signature = (
                f"{schema.domain}.{schema.name}".lstrip("."),
                contrib_signature(schema),
            )
            rows.append(" ".join((kind, *signature.inputs, "->", *signature.outputs)))
    return "\n".join(("# `make docs` writes this file.", *sorted(rows), ""))


if __name__ == "__main__":
    TABLE.write_text(text())
    CONTRIB_TABLE.write_text(contrib_text())
