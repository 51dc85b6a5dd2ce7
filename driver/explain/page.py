"""A report as one HTML page. Its script draws it, and puts every name in as text."""

from __future__ import annotations

import html
import json
from dataclasses import asdict
from pathlib import Path
from string import Template

from .report import Report

_HERE = Path(__file__).parent


def as_page(report: Report) -> str:
    data, texts = asdict(report), dict[str, int]()
    for each in data["passes"]:  # most functions stay the same through most passes
        each["functions"] = [
            (k, texts.setdefault(v, len(texts))) for k, v in each["functions"].items()
        ]
    return Template((_HERE / "page.html").read_text(encoding="utf-8")).substitute(
        title=html.escape(report.title),
        style=(_HERE / "page.css").read_text(encoding="utf-8"),
        script=(_HERE / "page.js").read_text(encoding="utf-8"),
        data=json.dumps(data | {"texts": list(texts)}).replace("<", "\\u003c"),
    )
