"""MXNet's name for the base of every error."""

from graphc.runtime.errors import GraphcError as MXNetError

__all__ = ["MXNetError"]
