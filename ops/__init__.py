"""The operator library, under NumPy's names, and PyTorch's for the rest.

`docs/operators.md` lists them.
"""

from ..lang.tensor import as_tensor as asarray
from .activations import (
    elu,
    gelu,
    hardsigmoid,
    hardswish,
    leaky_relu,
    relu,
    sigmoid,
    silu,
    softplus,
)
from .convolution import (
    conv,
    conv1d,
    conv2d,
    conv3d,
    conv_transpose,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
)
from .creation import (
    arange,
    dynamic_arange,
    empty,
    full,
    one_hot,
    ones,
    ones_like,
    zeros,
    zeros_like,
)
from .detection import non_max_suppression, roi_align
from .elementwise import (
    abs,
    absolute,
    add,
    arccos,
    arccosh,
    arcsin,
    arcsinh,
    arctan,
    arctanh,
    astype,
    bitcast,
    bitwise_and,
    bitwise_or,
    bitwise_xor,
    ceil,
    clip,
    copy,
    cos,
    cosh,
    divide,
    equal,
    erf,
    exp,
    expm1,
    floor,
    floor_divide,
    fmod,
    greater,
    greater_equal,
    invert,
    isfinite,
    isinf,
    isnan,
    left_shift,
    less,
    less_equal,
    log,
    log1p,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    maximum,
    minimum,
    mod,
    multiply,
    negative,
    not_equal,
    power,
    reciprocal,
    remainder,
    right_shift,
    rint,
    round,
    rsqrt,
    sign,
    sin,
    sinh,
    sqrt,
    square,
    subtract,
    tan,
    tanh,
    trunc,
    truncating_divide,
    where,
)
from .grids import affine_grid, grid_sample
from .linalg import (
    det,
    einsum,
    linear,
    matmul,
)
from .movement import (
    concatenate,
    depth_to_space,
    gather_nd,
    pad,
    space_to_depth,
    stack,
    take,
    take_along_axis,
    tile,
    tril,
    triu,
)
from .normalization import (
    batch_norm,
    group_norm,
    layer_norm,
    log_softmax,
    lrn,
    softmax,
)
from .ordering import argsort, compress, flatnonzero, nonzero, sort, topk, unique
from .patches import col2im, deform_conv
from .pooling import (
    avg_pool,
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    lp_pool,
    max_pool,
    max_pool1d,
    max_pool2d,
    max_pool3d,
    max_pool_with_indices,
    max_unpool,
)
from .quantized import conv_integer, dequantize, matmul_integer, quantize
from .recurrent import gru, lstm, rnn
from .reductions import (
    all,
    any,
    argmax,
    argmin,
    logsumexp,
    max,
    mean,
    min,
    prod,
    sum,
    truncating_mean,
    var,
    vector_norm,
)
from .resampling import resample
from .scaled import dynamic_quantize
from .sequences import count_ngrams, reverse_sequence
from .signals import blackman_window, dft, hamming_window, hann_window, mel_filters, stft
from .updates import cumprod, cumsum, scatter, scatter_nd, scatter_slice
from .views import (
    broadcast_to,
    expand_dims,
    flip,
    narrow,
    reshape,
    split,
    squeeze,
    strided_slice,
    swapaxes,
    transpose,
)
