"""The scalar primitives. Each is one `Primitive` record, in the file of its family.

Integers are signless, as in MLIR, so a primitive says how it reads them. Every primitive is total.
Division by zero gives 0, `INT_MIN / -1` wraps, a long shift moves every bit out, and a conversion
from float to integer saturates, with 0 for NaN.
"""

from .bits import ANDI, ORI, SHLI, SHRSI, SHRUI, XORI
from .builtin import APPROXIMATED, COMBINERS, OPS, primitives_of, verify_upstream
from .comparisons import (
    ALWAYS,
    EQ,
    NE,
    NEVER,
    OEQ,
    OLE,
    OLT,
    ONE,
    SELECT,
    SLE,
    SLT,
    ULE,
    ULT,
    UNE,
    PredicateAttr,
)
from .conversions import (
    BITCAST,
    EXTF,
    EXTSI,
    EXTUI,
    FPTOSI,
    FPTOUI,
    SITOFP,
    TRUNCF,
    TRUNCF_FTZ,
    TRUNCI,
    UITOFP,
    ConversionAttr,
)
from .declared import DeclaredOp, PrimitiveAttr
from .divisions import DIVSI, DIVUI, FLOORDIVSI, REMSI, REMUI
from .dot import DOTS, DotKindAttr
from .exponentials import (
    ACOSH,
    ASINH,
    ATANH,
    CBRT,
    COSH,
    ERF,
    EXP,
    EXPM1,
    LOG,
    LOG1P,
    LOG2,
    LOG10,
    POWF,
    SINH,
    TANH,
)
from .floats import (
    ABSF,
    ADDF,
    CEIL,
    COPYSIGN,
    DIVF,
    FLOOR,
    FMA,
    LDEXP,
    MAXIMUMF,
    MINIMUMF,
    MULF,
    NEGF,
    REMF,
    ROUND,
    ROUNDEVEN,
    SQRT,
    SUBF,
    TRUNC,
)
from .integers import ADDI, MAXSI, MAXUI, MINSI, MINUI, MULI, SUBI
from .ops import ScalarConstants
from .record import Primitive, Signedness
from .trigonometry import ACOS, ASIN, ATAN, ATAN2, COS, SIN, TAN
