"""`Program.export`: a program as files that plain C can call, with no runtime library."""

from .files import export

__all__ = ["export"]
