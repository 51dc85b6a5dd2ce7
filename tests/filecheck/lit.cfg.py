# ruff: noqa: F821  (lit provides `config`)
import atexit
import os
import shutil
import sys
import tempfile

import lit.formats

config.name = "lamina"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.test_source_root = os.path.dirname(__file__)
config.test_exec_root = tempfile.mkdtemp(prefix="lamina-lit-")
atexit.register(shutil.rmtree, config.test_exec_root, ignore_errors=True)

config.environment["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
config.environment["PYTHONPATH"] = os.environ.get("PYTHONPATH", "")
config.environment["LAMINA_CACHE_DIR"] = os.path.join(config.test_exec_root, "cache")

# Through the custom syntax and the generic one, and back.
config.substitutions.append(
    ("%roundtrip", "lamina-opt %s --print-op-generic | lamina-opt | lamina-opt | filecheck %s")
)
config.substitutions.append(("%invalid", "lamina-opt %s --split-input-file --verify-diagnostics"))
config.substitutions.append(("%each", "lamina-opt %s --split-input-file"))

for name, target in (
    ("%avx2", "x86_64-linux-gnu:haswell"),
    ("%avx512", "x86_64-linux-gnu:skylake-avx512"),
    ("%neon", "aarch64-linux-gnu:cortex-a72"),
):
    config.substitutions.append((rf"{name}\b", f'lamina-target{{target="{target}" threads=2}}'))
