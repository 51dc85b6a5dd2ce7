"""Keeps a program's code in the cache, apart from its weights."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from ..runtime.image import Image
from ..support.archive import aligned
from ..support.constants import Constant, Journal, derive_later
from .cache import Entries


def store_program(
    entries: Entries, image: Image, weights: Iterable[Constant], journal: Journal
) -> None:
    """`weights` are the image's, in order, as the journal knows them."""
    recipe = journal.recipe(derive_later(each.spec, aligned, each) for each in weights)
    entries.store((replace(image, weights={}), list(image.weights)), recipe)


def fetch_program(entries: Entries, read: Callable[[int], np.ndarray]) -> Image | None:
    """Code that serves the weights which `read` gives by number, with those packed for it."""
    if (found := entries.fetch(read)) is None:
        return None
    (code, symbols), weights = found
    return replace(code, weights=dict(zip(symbols, map(aligned, weights), strict=True)))
