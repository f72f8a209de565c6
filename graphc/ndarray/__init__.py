"""Arrays, dense and sparse, and the operators that run on them at once."""

from graphc.ndarray import sparse
from graphc.ndarray._array import NDArray
from graphc.ndarray._creation import (
    arange,
    array,
    empty,
    eye,
    from_dlpack,
    from_numpy,
    full,
    linspace,
    ones,
    waitall,
    zeros,
)

__all__ = [
    "NDArray",
    "arange",
    "array",
    "empty",
    "eye",
    "from_dlpack",
    "from_numpy",
    "full",
    "linspace",
    "ones",
    "sparse",
    "waitall",
    "zeros",
]
