"""The seed of initializers, dropout and samplers, and the samplers of `nd.random`."""

from __future__ import annotations

from typing import Any

from graphc._calling.keyword_checks import checked_keywords
from graphc._running import seeds
from graphc.context import _check
from graphc.ndarray import random as _samplers
from graphc.ndarray.random import *  # noqa: F403

__all__ = ["seed"]
__all__ += _samplers.__all__


@checked_keywords
def seed(seed_state: int, ctx: Any = "all") -> None:
    """Start every random stream of graphc again from `seed_state`. A process starts from 0.

    NumPy's and Python's own generators are left alone.
    """
    if ctx != "all":
        _check(ctx)
    seeds.restart(seed_state)
