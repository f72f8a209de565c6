"""Lets the rows of a parameter and of its optimizer state lag, although they are PyTorch's tensors.

While a tensor's rows lag it belongs to a subclass, through which PyTorch sends every call on it. The first such call
brings the rows up to date, and gives the tensor its class back. Some calls, such as `torch.tensor(x)`, ignore the class
and show only in PyTorch's dispatcher. So the C++ object inside the tensor also makes way for one that the dispatcher
reports. Nothing lags while another tensor, an array, compiled PyTorch code or another process can reach the memory.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from graphc._engine.lag import Lag
from graphc._engine.training import Weight
from graphc.runtime.process.forking import new_lock
from graphc.runtime.process.signals import uninterrupted
from graphc.torch._eager import tensors_in

_LAG, _ORIGINAL = "_graphc_lag", "_graphc_original"
_FACTS = ("shape", "dtype", "device", "layout", "ndim", "requires_grad", "is_leaf", "is_sparse", "is_cuda")
_READ_NO_VALUES = {
    *(getattr(Tensor, name).__get__ for name in _FACTS),
    *(Tensor.size, Tensor.dim, Tensor.numel, Tensor.__len__),
}
_OF_ITSELF = {Tensor.__hash__, Tensor.grad.__get__, Tensor.grad.__set__}  # type: ignore[union-attr]
# The owners of a storage that nothing else shares: its tensor, its Python object, and graphc's array.
_OWN_USES, _uses_of = 3, torch._C._storage_Use_Count
_lock = new_lock()
falls = 0  # how often any tensor has begun to lag


@contextmanager
def _unseen() -> Iterator[None]:
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch(), torch.inference_mode(False):
        yield


def _can_exchange(tensor: Tensor) -> bool:
    """Not while C++ code refers to it weakly, as `torch.jit.trace` does."""
    try:
        torch._C._swap_tensor_impl(tensor, tensor)  # type: ignore[attr-defined]
    except RuntimeError:
        return False
    return True


def _exchange(a: Tensor, b: Tensor) -> None:
    torch._C._swap_tensor_impl(a, b)  # type: ignore[attr-defined]
    a.__class__, b.__class__ = type(b), type(a)


def _fall_behind(tensor: Tensor, lag: Lag) -> None:
    global falls
    with _lock, _unseen():
        falls += 1
        if _ORIGINAL not in vars(tensor):
            kind = _SUBCLASSES[type(tensor)]
            other: Tensor = Tensor._make_subclass(kind, tensor, tensor.requires_grad, dispatch_device=True)
            _exchange(tensor, other)
            vars(tensor)[_ORIGINAL] = other
        vars(tensor)[_LAG] = lag


def _restore(tensor: Tensor) -> None:
    with _lock, _unseen():
        if (other := vars(tensor).get(_ORIGINAL)) is not None and _can_exchange(tensor):
            other.grad = tensor.grad
            _exchange(tensor, other)
            del vars(tensor)[_ORIGINAL], vars(tensor)[_LAG]
            if other.requires_grad and other._use_count() > 1:  # type: ignore[attr-defined]  # as by a scripted module
                other.register_hook(tensor.backward)


def catch_up(tensors: Iterable[Any]) -> None:
    for tensor in tensors:
        if (lag := lag_of(tensor)) is not None:
            lag.flush()
            uninterrupted(_restore, tensor)


def _flush(tensors: Iterable[Tensor]) -> None:
    """In the middle of one of PyTorch's operators, the tensors have to stay what they are."""
    for tensor in tensors:
        if (lag := lag_of(tensor)) is not None:
            lag.flush()


def _before_assigning_data(target: Tensor, source: Tensor) -> bool:
    _flush([source])
    return _IS_ASSIGNABLE.decompose(target, source)


# This question is all that `x.data = y` asks of `y`, and PyTorch answers it before it turns to a subclass.
_IS_ASSIGNABLE = torch.ops.aten._has_compatible_shallow_copy_type.default
_operators = torch.library.Library("aten", "IMPL")
_operators.impl(_IS_ASSIGNABLE, _before_assigning_data, "PythonTLSSnapshot")


class _Behind:
    @classmethod
    def __torch_function__(cls, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in _READ_NO_VALUES:
            args = vars(args[0]).get(_ORIGINAL, args[0]), *args[1:]
        elif function not in _OF_ITSELF:
            catch_up(tensors_in((args, kwargs)))
            if LAGGING.isdisjoint(map(type, tensors_in((args, kwargs)))):
                return function(*args, **(kwargs or {}))
        with torch._C.DisableTorchFunctionSubclass():
            return function(*args, **(kwargs or {}))

    @classmethod
    def __torch_dispatch__(cls, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        _flush(tensors_in((args, kwargs)))
        if operator is torch.ops.prim.device.default:
            return torch.device("cpu")
        with torch._C.DisableTorchFunctionSubclass(), torch._C._DisableTorchDispatch():
            return operator(*args, **(kwargs or {}))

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
    def detach(self) -> Tensor:
        """`Parameter(x)` wants the result to have the class of `x`, if that is a subclass."""
        catch_up([self])
        is_copied = sys._getframe(1).f_code is Parameter.__new__.__code__
        return Parameter(self, False) if is_copied else Tensor.detach(self)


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
            own = _OWN_USES + (type(tensor) in LAGGING)
            alone = alone and tensor._use_count() == 1 and _uses_of(storage._cdata) == own  # type: ignore[attr-defined]
        if self._weight.arrays[0].deferred is None:
            alone = alone and not any(storage.is_shared() for storage in self._storages)
            alone = alone and all(map(_can_exchange, self._tensors))
        self._weight.arrays[0].exports = int(not alone)

    def after_step(self) -> None:
        if isinstance(lag := self._weight.arrays[0].deferred, Lag):
            for tensor in self._tensors:
                if tensor.__dict__.get(_LAG) is not lag:
                    _fall_behind(tensor, lag)
