"""The first values of a keyed table's rows, as a distribution that compiled code draws from for each new key."""

from __future__ import annotations

from statistics import NormalDist
from typing import Any

import numpy as np

from graphc.initializer._distributions import Constant, Normal, One, Uniform, Zero
from graphc.runtime.errors import InvalidValueError, ShapeError
from graphc.runtime.routines.keys import QUANTILE_BITS

_POINTS = (1 << QUANTILE_BITS) + 1


def distribution(init: Any, name: str, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean, and evenly spaced quantiles of what is added to it."""
    mean: Any = 0
    quantiles = np.zeros(_POINTS)
    if type(init) is Normal:
        inverse = NormalDist().inv_cdf
        quantiles = init.sigma * np.array([inverse((k + 0.5) / _POINTS) for k in range(_POINTS)])
    elif type(init) is Uniform:
        quantiles = np.linspace(-init.scale, init.scale, _POINTS)
    elif type(init) in (Constant, Zero, One):
        mean = init.value if type(init) is Constant else int(type(init) is One)
        if np.shape(mean) not in ((), (1,), (width,)):
            raise ShapeError(f"the init of {name!r} has shape {np.shape(mean)}; expected a number or a row of {width}")
    else:
        raise InvalidValueError(
            f"the init of the keyed table {name!r} is {init!r}. Its rows come one at a time, so it takes Normal, "
            "Uniform, Constant, Zero or One."
        )
    return np.broadcast_to(mean, width), quantiles
