"""Reads a schedule that a user or a tuning record gives as text."""

from __future__ import annotations

from xdsl.context import Context
from xdsl.utils.exceptions import ParseError

from ...dialects.loop import ScheduleAttr, Variant
from ...dialects.text_parser import TextParser
from ...support.errors import ScheduleError
from .dispatch import processor_for


def parse_variants(text: str) -> tuple[Variant, ...]:
    try:
        parser = TextParser(Context(), text)
        variants = ScheduleAttr.read(parser)
        if text[parser.pos :].strip():
            parser.raise_error("expected the end")
    except ParseError as error:
        raise ScheduleError(
            f"at character {error.span.start + 1} of the schedule: {error.msg}"
        ) from None
    except (RecursionError, ValueError, TypeError) as error:
        raise ScheduleError(f"cannot read the schedule: {error}") from None
    for variant in variants:
        processor_for(variant.steps)  # which refuses an unknown step
    return variants
