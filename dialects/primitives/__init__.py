"""The scalar primitives. Each is one `Primitive` record, in the file of its family.

Integers are signless, as in MLIR, so a primitive says how it reads them. Every primitive is total.
Division by zero gives 0, `INT_MIN / -1` wraps, a long shift moves every bit out, and a conversion
from float to integer saturates, with 0 for NaN.
"""

from .builtin import COMBINERS, OPS, primitives_of, verify_upstream
from .record import Primitive

__all__ = ["COMBINERS", "OPS", "Primitive", "primitives_of", "verify_upstream"]
