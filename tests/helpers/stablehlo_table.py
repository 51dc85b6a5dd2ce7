"""As a script, writes the table of ops at the end of `docs/jax.md`."""

from pathlib import Path

from lamina.frontends.stablehlo.table import FAMILIES

PAGE = Path(__file__).parents[2] / "docs" / "jax.md"
HEADER = "| Family | Ops |\n|---|---|\n"


def table():
    def names(converters):
        ordered = sorted(converters, key=lambda key: (key[0] == "@", key[0] != "s", key))
        return " ".join(key.removeprefix("stablehlo.") for key in ordered)

    return HEADER + "".join(f"| {family} | `{names(x)}` |\n" for family, x in FAMILIES.items())


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text().partition(HEADER)[0] + table())
