# ruff: noqa: F821  (lit provides `config`)
import os
import sys
import tempfile

import lit.formats

config.name = "lamina-norms"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.test_source_root = os.path.dirname(__file__)
config.test_exec_root = os.path.join(tempfile.gettempdir(), f"lamina-norms-{os.getuid()}")
config.environment["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
config.environment["LAMINA_CACHE_DIR"] = config.test_exec_root
