"""The ONNX importer: a table of short converters from nodes to library operators."""

from .importer import import_model

__all__ = ["import_model"]
