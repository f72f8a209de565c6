"""What a training loop needs beside blocks and a trainer."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable

from graphc.autograd import _computing
from graphc.ndarray import NDArray, array
from graphc.optimizer import _clipping

__all__ = ["clip_global_norm"]


def clip_global_norm(arrays: Iterable[NDArray], max_norm: float, check_isfinite: bool = True) -> float | NDArray:
    """`graphc.clip_global_norm`, with a warning if the norm is not finite. Without that check the norm is an array."""
    _computing.flush()
    norm = _clipping.clip_global_norm(arrays, max_norm)
    if check_isfinite and not math.isfinite(norm):
        warnings.warn(f"the joint norm of the gradients is {norm}, so they were not scaled", stacklevel=2)
    return norm if check_isfinite else array([norm])
