"""The functions that MXNet spells as NumPy does, for arrays only, over the operators that do the work."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from graphc._calling.keyword_checks import checked_keywords
from graphc.ndarray import _operators
from graphc.ndarray._array import NDArray
from graphc.ndarray._convert import as_store, wrap
from graphc.passes.operators.axes import axis_of
from graphc.passes.operators.parameters import Ints, Parameter, kind_of
from graphc.runtime.errors import InvalidTypeError, InvalidValueError


@checked_keywords
def concatenate(arrays: Sequence[Any], axis: int = 0, always_copy: bool = True) -> Any:
    """The arrays joined along `axis`, with the storage of `concat`. Without `always_copy`, a lone array is itself.

    >>> nd.concatenate([nd.array([1, 2]), nd.array([3])]).tolist()
    [1.0, 2.0, 3.0]
    """
    if not isinstance(arrays, list | tuple):
        raise InvalidTypeError(f"concatenate: arrays is of type {type(arrays).__name__}; expected a list of arrays")
    if len(arrays) == 1 and not always_copy:
        return arrays[0]
    return _operators.concat(*arrays, dim=axis)


@checked_keywords
def moveaxis(tensor: Any, source: int | Sequence[int], destination: int | Sequence[int]) -> Any:
    """A copy with the axes `source` at `destination` and the others in their order, with the storage of `transpose`.

    >>> nd.moveaxis(nd.zeros((2, 3, 4)), 0, -1).shape
    (3, 4, 2)
    """
    array = tensor if isinstance(tensor, NDArray) else wrap(as_store(tensor, "moveaxis: tensor"))
    old, new = (
        [axis_of(array.shape, k) for k in Parameter(name, kind_of(Ints)).parse(axes, "moveaxis")]
        for name, axes in (("source", source), ("destination", destination))
    )
    if not len(old) == len(new) == len(set(old)) == len(set(new)):
        raise InvalidValueError(f"moveaxis: {source} and {destination} have to name equally many axes, each once")
    moved, others = dict(zip(new, old, strict=True)), (k for k in range(array.ndim) if k not in old)
    return _operators.transpose(array, axes=[moved[k] if k in moved else next(others) for k in range(array.ndim)])
