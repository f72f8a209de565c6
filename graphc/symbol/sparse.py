"""The same operators as in `graphc.sym`: each takes every storage type."""

from graphc.symbol import _operators
from graphc.symbol._operators import *  # noqa: F403

__all__ = []
__all__ += _operators.__all__
