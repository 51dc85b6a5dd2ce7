"""The `loop` dialect: buffers and views, the structured compute op, and explicit loops and vectors.

Sizes and loop indices are named variables inside attributes, and not SSA values. So an access
keeps its whole index expression, where passes can simplify it, and the IR stays small.
"""

from xdsl.ir import Dialect

from .. import primitives
from ..attributes import AxesAttr, ConditionsAttr, NamesAttr, RequirementsAttr, SizeAttr, SizesAttr
from ..constants import ConstantAttr
from ..functions import StateAttr
from ..interfaces.views import aliases, underlying
from ..provenance import ProvenanceAttr
from .calls import (
    CallOp,
    ExternOp,
    FuncOp,
    InliningAttr,
    ReturnOp,
    ScopeOp,
    call_ops,
    fit_arguments,
    is_kernel,
    stride_symbols,
    strided,
)
from .control import CombinerAttr, ForOp, IfOp, LanesOp, Mode, ModeAttr, ReduceOp, YieldOp
from .flow import BranchOp, BreakOp, ContinueOp, LetOp, RepeatOp, RequireOp
from .memory import AllocOp, ConstantOp, GrowableOp, GrowOp, ViewOp
from .schedules import SCHEDULES, TUNED, WHOLE, ScheduleAttr, Variant, schedules_in
from .steps import Step
from .structured import Compute, ComputeOp, GroupOp, PackOp
from .tiles import MultiplyTilesOp
from .types import Buffer, BufferType, buffer_of
from .values import (
    Access,
    CheckOp,
    FallBackOp,
    IndexOp,
    IndicesAttr,
    LoadOp,
    PrefetchOp,
    StoreOp,
)

Loop = Dialect(
    "loop",
    [
        *(FuncOp, ExternOp, CallOp, ScopeOp, ReturnOp),
        *(ForOp, LanesOp, IfOp, ReduceOp, YieldOp),
        *(BranchOp, RepeatOp, BreakOp, ContinueOp, LetOp, RequireOp),
        *(AllocOp, GrowableOp, GrowOp, ConstantOp, ViewOp),
        *(GroupOp, ComputeOp, PackOp),
        *(LoadOp, StoreOp, PrefetchOp, MultiplyTilesOp),
        *(IndexOp, CheckOp, FallBackOp, *primitives.OPS, primitives.DeclaredOp),
    ],
    [
        *(BufferType, ConstantAttr, ScheduleAttr, IndicesAttr, InliningAttr),
        *(
            ModeAttr,
            ProvenanceAttr,
            StateAttr,
            CombinerAttr,
            primitives.PredicateAttr,
            primitives.ConversionAttr,
            primitives.DotKindAttr,
            primitives.PrimitiveAttr,
        ),
        *(SizeAttr, SizesAttr, NamesAttr, AxesAttr, ConditionsAttr, RequirementsAttr),
    ],
    [primitives.ScalarConstants()],
)
