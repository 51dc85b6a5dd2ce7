"""Where an op may run, and how far lowering has come if a module holds it."""

from __future__ import annotations

from xdsl.ir import Operation
from xdsl.traits import OpTrait


class HostOnly(OpTrait):
    """The op needs the host's memory or its runtime, so a GPU kernel cannot hold it."""


class RunsOnDevice(OpTrait):
    """The op's regions run on a device, where they can touch that device's memory."""


class Placed(OpTrait):
    """The op fixes where work runs or where a buffer lies, so the `loop` stage is over."""


def is_on_device(op: Operation) -> bool:
    parent = op.parent_op()
    while parent and not parent.has_trait(RunsOnDevice):
        parent = parent.parent_op()
    return parent is not None
