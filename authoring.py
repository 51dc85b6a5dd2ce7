"""For authors of dialects, passes and back ends. `docs/extensions.md` describes it."""

from .dialects.attributes import spec_of
from .dialects.graph import TensorType
from .driver.compare import compare
from .passes.graph.rewrite import replace_with

__all__ = ["TensorType", "compare", "replace_with", "spec_of"]
