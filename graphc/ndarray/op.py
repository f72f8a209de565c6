"""The operators, under the name that MXNet also gives them."""

from graphc.ndarray import _operators
from graphc.ndarray._operators import *  # noqa: F403

__all__: list[str] = []
__all__ += _operators.__all__
