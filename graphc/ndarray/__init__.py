"""Arrays, dense and sparse, and the operators that run on them at once."""

import typing as _typing

from graphc import _wiring
from graphc._calling import calls
from graphc.ndarray import _internal, _operators, contrib, op, random, sparse  # noqa: F401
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
from graphc.ndarray._operators import *  # noqa: F403
from graphc.ndarray._rearranging import concatenate, moveaxis
from graphc.ndarray.random import normal as random_normal
from graphc.ndarray.random import shuffle
from graphc.ndarray.random import uniform as random_uniform

if _typing.TYPE_CHECKING:
    from graphc._files.arrays import load, save

__all__ = [
    "NDArray",
    "arange",
    "array",
    "concatenate",
    "contrib",
    "empty",
    "eye",
    "from_dlpack",
    "from_numpy",
    "full",
    "linspace",
    "load",
    "moveaxis",
    "ones",
    "op",
    "random",
    "random_normal",
    "random_uniform",
    "save",
    "shuffle",
    "sparse",
    "waitall",
    "zeros",
]
__all__ += _operators.__all__

if not _typing.TYPE_CHECKING:  # a type checker would take any misspelt name for one of these

    def __getattr__(name: str) -> object:
        if name in ("load", "save"):  # the file formats are written in arrays
            return getattr(_wiring.files, name)
        calls.refuse(__name__, name, __all__)
