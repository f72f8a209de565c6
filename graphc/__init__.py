"""graphc: a graph compiler for sparse models."""

from graphc._version import __version__
from graphc.runtime.errors import GraphcError


class FallbackWarning(UserWarning):
    pass


__all__ = ["FallbackWarning", "GraphcError", "__version__"]
