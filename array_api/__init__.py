"""The Python array API standard on traced tensors, which `x.__array_namespace__()` gives.

A function of `ops` that already takes the standard's arguments is only named here.
"""

from math import e, inf, nan, pi

from ..lang.tensor import API_VERSIONS as _API_VERSIONS
from ..ops import (
    abs,
    add,
    all,
    any,
    argmax,
    argmin,
    bitwise_and,
    bitwise_or,
    bitwise_xor,
    broadcast_to,
    ceil,
    copysign,
    cos,
    cosh,
    count_nonzero,
    diff,
    divide,
    equal,
    exp,
    expm1,
    flip,
    floor,
    floor_divide,
    greater,
    greater_equal,
    hypot,
    isfinite,
    isin,
    isinf,
    isnan,
    less,
    less_equal,
    log,
    log1p,
    log2,
    log10,
    logaddexp,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    matmul,
    matrix_transpose,
    max,
    maximum,
    mean,
    meshgrid,
    min,
    minimum,
    moveaxis,
    multiply,
    negative,
    nextafter,
    nonzero,
    not_equal,
    prod,
    reciprocal,
    remainder,
    roll,
    round,
    searchsorted,
    sign,
    signbit,
    sin,
    sinh,
    sqrt,
    square,
    squeeze,
    stack,
    subtract,
    sum,
    take,
    take_along_axis,
    tan,
    tanh,
    tensordot,
    tile,
    tril,
    triu,
    trunc,
    vecdot,
    where,
)
from ..ops import arccos as acos
from ..ops import arccosh as acosh
from ..ops import arcsin as asin
from ..ops import arcsinh as asinh
from ..ops import arctan as atan
from ..ops import arctan2 as atan2
from ..ops import arctanh as atanh
from ..ops import copy as conj
from ..ops import copy as positive
from ..ops import copy as real
from ..ops import invert as bitwise_invert
from ..ops import left_shift as bitwise_left_shift
from ..ops import power as pow
from ..ops import right_shift as bitwise_right_shift
from ..ops import transpose as permute_dims
from ..support.dtypes import DType as _DType
from .creation import (
    arange,
    asarray,
    astype,
    empty,
    empty_like,
    eye,
    from_dlpack,
    full,
    full_like,
    linspace,
    ones,
    ones_like,
    zeros,
    zeros_like,
)
from .dtypes import NamespaceInfo as _NamespaceInfo
from .dtypes import can_cast, finfo, iinfo, isdtype, result_type
from .functions import (
    argsort,
    broadcast_arrays,
    broadcast_shapes,
    clip,
    concat,
    cumulative_prod,
    cumulative_sum,
    expand_dims,
    repeat,
    reshape,
    sort,
    std,
    unstack,
    var,
)
from .sets import unique_all, unique_counts, unique_inverse, unique_values

__array_api_version__ = _API_VERSIONS[-1]
__array_namespace_info__ = _NamespaceInfo

newaxis = None

bool = _DType.bool
int8, int16, int32, int64 = _DType.i8, _DType.i16, _DType.i32, _DType.i64
uint8, uint16, uint32, uint64 = _DType.u8, _DType.u16, _DType.u32, _DType.u64
float32, float64 = _DType.f32, _DType.f64
