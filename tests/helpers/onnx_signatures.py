"""Writes the importer's table of signatures from the installed `onnx`."""

from onnx import defs

from lamina.frontends.onnx.schemas import TABLE, Signature, schema_for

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


if __name__ == "__main__":
    TABLE.write_text(text())
