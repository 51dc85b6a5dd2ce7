"""Where an op may run, and how far lowering has come if a module holds it."""

from __future__ import annotations

from xdsl.ir import Operation
from xdsl.traits import OpTrait


class HostOnly(OpTrait):
    """The trait of an op that needs the host's memory or runtime, and so cannot run on a GPU."""


class RunsOnDevice(OpTrait):
    """The trait of an op whose regions run on a device, and may touch that device's memory."""


class Placed(OpTrait):
    """The trait of an op that fixes where work runs or where a buffer lies.

    A module that holds one is past the `loop` phase.
    """


def is_on_device(op: Operation) -> bool:
    parent = op.parent_op()
    while parent and not parent.has_trait(RunsOnDevice):
        parent = parent.parent_op()
    return parent is not None
