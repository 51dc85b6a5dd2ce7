"""Sizes and indices as symbolic integers, and proofs about them."""

from .algebra import (
    LIMIT,
    Call,
    Factor,
    Function,
    Shape,
    Size,
    Symbolic,
    as_call,
    as_size,
    as_variable,
    calls,
    ceildiv,
    divide_terms,
    factor_variables,
    factors,
    floordiv,
    format_shape,
    format_size,
    is_small_divisor,
    isolate,
    mod,
    of_factor,
    polynomial,
    slope,
    terms,
    variable,
    variables,
    weight,
)
from .choices import broadcast, call, maximum, minimum
from .substitution import by_variable, estimate, evaluate, map_factors, substitute, value_at
from .unknowns import Variable, index, symbol
