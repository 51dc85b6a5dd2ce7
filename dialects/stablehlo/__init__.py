"""The StableHLO and CHLO ops that array programs use, and Shardy's marks on them.

xDSL has none of these. Each op reads MLIR's custom syntax and the generic form, and prints the
generic form. Nothing imports this package until a source needs it.
"""

from xdsl.ir import Dialect

from . import attributes, control, elementwise, linear_algebra, movement, reductions, sharding
from .attributes import (
    ConvolutionAxes,
    DotAxes,
    GatherAxes,
    ScatterAxes,
    integers,
    is_set,
    word,
)
from .control import CaseOp, CompositeOp, CustomCallOp, IfOp, OptimizationBarrierOp, WhileOp
from .elementwise import CompareOp, ElementwiseOp, ReducePrecisionOp
from .linear_algebra import (
    CholeskyOp,
    Convolution,
    ConvolutionOp,
    DotGeneralOp,
    DotOp,
    DynamicConvOp,
    TriangularSolveOp,
)
from .movement import (
    BitcastConvertOp,
    BroadcastInDimOp,
    BroadcastOp,
    ConcatenateOp,
    ConstantOp,
    DynamicBroadcastInDimOp,
    DynamicGatherOp,
    DynamicIotaOp,
    DynamicPadOp,
    DynamicReshapeOp,
    DynamicSliceOp,
    DynamicUpdateSliceOp,
    GatherOp,
    GetDimensionSizeOp,
    IotaOp,
    PadOp,
    RealDynamicSliceOp,
    ReshapeOp,
    ReverseOp,
    RngBitGeneratorOp,
    SliceOp,
    TransposeOp,
)
from .reductions import (
    MapOp,
    ReduceOp,
    ReduceWindowOp,
    ScatterOp,
    SelectAndScatterOp,
    SortOp,
    TopKOp,
)
from .sharding import MeshOp, ShardingConstraintOp
from .syntax import ReturnOp

_FAMILIES = (elementwise, movement, linear_algebra, reductions, control, sharding)
_OPS = (ReturnOp, *(op for family in _FAMILIES for op in family.OPS))


def _dialect(name: str) -> Dialect:
    own = [x for x in attributes.ATTRIBUTES if x.name.startswith(f"{name}.")]
    return Dialect(name, [op for op in _OPS if op.dialect_name() == name], own)


DIALECTS = StableHLO, CHLO, Shardy = tuple(map(_dialect, ("stablehlo", "chlo", "sdy")))
