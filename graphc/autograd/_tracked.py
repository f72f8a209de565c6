"""The arrays that recording follows. They have classes of their own, so that other arrays pay nothing for it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from graphc._calling import numpy_functions, ufuncs
from graphc.autograd import _computing
from graphc.autograd._tape import Kind, Leaf, Value, state
from graphc.ndarray import NDArray
from graphc.ndarray._convert import wrap
from graphc.ndarray.sparse import CSRNDArray, KeyedNDArray, RowSparseNDArray
from graphc.passes.operators.indexing import axes_of_arrays, check_mask
from graphc.runtime.errors import UnsupportedError
from graphc.runtime.memory.store import STYPE_OF_LAYOUT, Store
from graphc.symbol._indexing import encoded

_ADVICE = " Use graphc.np or graphc.nd, or, where no gradient is wanted, the array's asnumpy()."


class _Computed:
    """The `_store` of a recorded array, which is computed when it is first asked for."""

    def __get__(self, array: Any, owner: type) -> Any:
        if array is None:
            return self
        store = array._store = _computing.value_of(array._value)
        return store


def refuse_write(target: Any, value: Any) -> None:
    if state.recording and (isinstance(target, Tracked) or isinstance(value, Tracked)):
        raise UnsupportedError(
            "this write into an array cannot be recorded. Build a new array, with nd.where or nd.concat, or write "
            "inside autograd.pause()."
        )


def refuse_read(name: str, values: tuple[Any, ...]) -> None:
    """For a call that makes floats from those values outside the record."""
    for x in values if state.recording else ():
        if type(x) is tuple:
            refuse_read(name, x)
        elif isinstance(x, Tracked) and x.dtype.kind == "f" and (x._value is not None or x._leaf.gradient):
            raise UnsupportedError(
                f"{name} is not recorded, and would lose the gradient of its argument. Use graphc.np or an operator "
                "of graphc.nd, or, where no gradient is wanted, the array's detach()."
            )


def before_write(array: Tracked) -> None:
    """A backward pass that is only waiting still needs the old values, so it runs now."""
    if array._value is None and state.waiting is not None:
        state.waiting.flush()


def _in_place(name: str) -> Any:
    def update(self: Tracked, other: Any) -> Any:
        before_write(self)
        return getattr(NDArray, name)(self, other)

    return update


class Tracked(NDArray):
    """An array with a gradient, a parameter, or the result of a recorded operation."""

    _store: Store = _Computed()  # type: ignore[assignment]
    _leaf: Leaf  # unless it is a result, which has the next two
    _value: Value | None = None
    _kind: Kind

    @staticmethod
    def make(array: Any, leaf: Leaf) -> Any:
        """Have `array` itself stand for `leaf`."""
        array.__class__ = TrackedKeyed if leaf.keyed else _CLASSES[leaf.store.layout]
        array._value, array._leaf = None, leaf
        return array

    @property
    def shape(self) -> tuple[int, ...]:
        return self._store.shape if self._value is None else self._kind.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self._store.dtype if self._value is None else self._kind.dtype)

    @property
    def stype(self) -> str:
        return self._store.stype if self._value is None else STYPE_OF_LAYOUT[self._kind.layout]

    @property
    def grad(self) -> Any:
        gradient = self._leaf.gradient if self._value is None else None
        return gradient and gradient.array

    def reshape(self, *shape: Any, **keywords: Any) -> Any:
        if not state.recording:
            return super().reshape(*shape, **keywords)
        return self._run("reshape", self, *((shape,) if len(shape) > 1 else shape), **keywords)

    def tostype(self, stype: str) -> Any:
        return self._run("cast_storage", self, stype) if state.recording else super().tostype(stype)

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        return self._run("cast", self, dtype) if state.recording else super().astype(dtype, copy)

    def copyto(self, other: Any) -> Any:
        if isinstance(other, NDArray):
            refuse_write(other, self)
        return super().copyto(other)

    def __getitem__(self, key: Any) -> Any:
        if not state.recording:
            return super().__getitem__(key)
        encoding, ids = encoded(key)
        array: Any = self
        for k, (axis, mask) in enumerate(zip(axes_of_arrays(self.ndim, encoding, ids), list(ids), strict=True)):
            if mask.dtype == bool:  # a record has to know every shape, so the mask is computed now
                axis -= self.ndim - array.ndim
                check_mask(mask.shape, axis, array.shape)
                if mask.ndim > 1:
                    array = np.reshape(array, (*array.shape[:axis], mask.size, *array.shape[axis + mask.ndim :]))
                ids[k] = np.flatnonzero(mask.asnumpy() if isinstance(mask, NDArray) else mask)
        return self._run("_getitem", array, *ids, key=encoding)

    def __setitem__(self, key: Any, value: Any) -> None:
        refuse_write(self, value)
        before_write(self)
        super().__setitem__(key, value)

    __iadd__, __isub__, __imul__, __itruediv__ = map(_in_place, ("__iadd__", "__isub__", "__imul__", "__itruediv__"))

    def _label(self) -> str:
        return wrap(self._store)._label()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """A copy while a record may need the array, since shared memory counts as changed."""
        if state.recording and self.dtype.kind == "f":
            raise UnsupportedError(f"NumPy would copy the values of a recorded array, and lose its gradient.{_ADVICE}")
        needed = self._value is not None or state.recording or state.waiting is not None or _computing.unread()
        return super().__array__(dtype, True if copy is None and needed else copy)

    def __dlpack__(self, **options: Any) -> Any:
        refuse_read("DLPack", (self,))
        return super().__dlpack__(**options)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if not state.recording:
            return super().__array_ufunc__(ufunc, method, *inputs, **options)
        if method != "__call__" or options:
            raise UnsupportedError(f"this call of numpy.{ufunc.__name__} cannot be recorded.{_ADVICE}")
        return ufuncs.call(self, ufunc, *inputs)

    def __array_function__(self, function: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not state.recording or function in numpy_functions.BY_ATTRIBUTE:
            return super().__array_function__(function, (NDArray,), args, kwargs)
        name = numpy_functions.name_of(function)
        return numpy_functions.call(self, name, args, kwargs, f" So this call cannot be recorded.{_ADVICE}")


class _TrackedSparse(Tracked):
    @property
    def data(self) -> Any:
        refuse_read("the attribute data", (self,))
        return self.detach().data


class TrackedRows(_TrackedSparse, RowSparseNDArray):
    pass


class TrackedCSR(_TrackedSparse, CSRNDArray):
    pass


class TrackedKeyed(Tracked, KeyedNDArray):  # type: ignore[misc]
    def __setitem__(self, key: Any, value: Any) -> None:
        super().__setitem__(key, value)
        self._store.writes += 1

    def evict(self, idle_steps: int) -> int:
        before_write(self)
        self._store.writes += 1
        return super().evict(idle_steps)


_CLASSES = {"dense": Tracked, "rows": TrackedRows, "table": TrackedRows, "csr": TrackedCSR}


def recorded(value: Value, kind: Kind) -> Any:
    array = object.__new__(_CLASSES[kind.layout])
    array._value, array._kind = value, kind
    return array
