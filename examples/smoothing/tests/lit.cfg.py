# ruff: noqa: F821  (lit provides `config`)
import os
import sys
import tempfile

import lit.formats

config.name = "lamina-smoothing"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.test_source_root = os.path.dirname(__file__)
config.test_exec_root = os.path.join(tempfile.gettempdir(), f"lamina-smoothing-{os.getuid()}")
config.environment["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
config.environment["LAMINA_CACHE_DIR"] = config.test_exec_root
config.environment["PYTHONPATH"] = os.environ.get("PYTHONPATH", "")

# The flag is not needed once the package is installed.
source = os.path.join(os.path.dirname(config.test_source_root), "lamina_smoothing.py")
config.substitutions.append(("%opt", f"lamina-opt --extension {source}"))
