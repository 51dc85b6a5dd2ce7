"""The ONNX importer: a table of short converters from nodes to library operators."""
