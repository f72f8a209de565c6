"""Lets the rows of a parameter and of its optimizer state lag, although they are PyTorch's tensors.

While a tensor's rows lag it belongs to a subclass, through which PyTorch sends every call on it. The first such call
brings the rows up to date, and gives the tensor its class back. Nothing lags while another tensor, an array, compiled
PyTorch code or another process can reach the memory, since they would make no such call.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from graphc._engine.lag import Lag
from graphc._engine.training import Weight
from graphc.torch._eager import tensors_in

_LAG = "_graphc_lag"
_FACTS = ("shape", "dtype", "device", "layout", "ndim", "requires_grad", "grad", "is_leaf", "is_sparse", "is_cuda")
_READ_NO_VALUES = {
    *(getattr(Tensor, name).__get__ for name in _FACTS),
    *(Tensor.size, Tensor.dim, Tensor.numel, Tensor.__len__, Tensor.__hash__, Tensor.grad.__set__),  # type: ignore[union-attr]
}
# The owners of a storage that nothing else shares: its tensor, its Python object, and graphc's array.
_OWN_USES, _uses_of = 3, torch._C._storage_Use_Count


def catch_up(tensors: Iterable[Any]) -> None:
    for tensor in tensors:
        if (lag := vars(tensor).get(_LAG)) is not None:
            lag.flush()
            tensor.__class__ = _PLAIN.get(type(tensor), type(tensor))
            vars(tensor).pop(_LAG, None)


class _Behind:
    @classmethod
    def __torch_function__(cls, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in _READ_NO_VALUES:
            with torch._C.DisableTorchFunctionSubclass():
                return function(*args, **(kwargs or {}))
        catch_up(tensors_in((args, kwargs)))
        return function(*args, **(kwargs or {}))

    # These would put the subclass into their results.

    def __deepcopy__(self, memo: Any) -> Any:
        catch_up([self])
        return self.__deepcopy__(memo)

    def __reduce_ex__(self, protocol: Any) -> Any:
        catch_up([self])
        return self.__reduce_ex__(protocol)

    def __repr__(self) -> str:
        catch_up([self])
        return repr(self)


class LaggingParameter(_Behind, Parameter):  # type: ignore[misc]
    pass


class LaggingTensor(_Behind, Tensor):  # type: ignore[misc]
    pass


_SUBCLASSES: dict[type, type] = {Parameter: LaggingParameter, Tensor: LaggingTensor}
_PLAIN = {lagging: plain for plain, lagging in _SUBCLASSES.items()}
LAGGING = frozenset(_PLAIN)


def lag_of(tensor: Tensor) -> Lag | None:
    return vars(tensor).get(_LAG)


class Table:
    """A weight that the engine could let lag, with its parameter and then its states as `tensors`."""

    def __init__(self, weight: Weight, tensors: Sequence[Tensor]) -> None:
        self._weight, self._tensors = weight, tensors
        self._storages = [tensor.untyped_storage() for tensor in tensors]
        self._is_plain = all(_PLAIN.get(type(x), type(x)) in _SUBCLASSES and not x.is_inference() for x in tensors)

    def before_step(self) -> None:
        """Tell the engine whether others can see the memory."""
        alone = self._is_plain
        for tensor, storage in zip(self._tensors, self._storages, strict=True):
            alone = alone and tensor._use_count() == 1 and _uses_of(storage._cdata) == _OWN_USES  # type: ignore[attr-defined]
        if self._weight.arrays[0].deferred is None:
            alone = alone and not any(storage.is_shared() for storage in self._storages)
        self._weight.arrays[0].exports = int(not alone)

    def after_step(self) -> None:
        if (lag := self._weight.arrays[0].deferred) is not None:
            for tensor in self._tensors:
                if lag_of(tensor) is not lag:
                    vars(tensor)[_LAG], tensor.__class__ = lag, _SUBCLASSES.get(type(tensor), type(tensor))
