"""As a script, writes the table of operators at the end of `docs/onnx.md`."""

from pathlib import Path

import onnx

from lamina.frontends.onnx.table import CONVERTERS, defined_by_functions

PAGE = Path(__file__).parents[2] / "docs" / "onnx.md"
HEADER = "| Support | Operators |\n|---|---|\n"


def table():
    standard = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
    rows = {
        "Converted": standard & set(CONVERTERS),
        "By the standard's function body": defined_by_functions(),
        "From `com.microsoft`": {name.split(".")[-1] for name in CONVERTERS if "." in name},
        "ONNX Runtime's, in the default domain": {x for x in CONVERTERS if "." not in x} - standard,
        "Not supported": standard - set(CONVERTERS) - defined_by_functions(),
    }
    return HEADER + "".join(
        f"| {how} | {', '.join(sorted(names))} |\n" for how, names in rows.items()
    )


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text().partition(HEADER)[0] + table())
