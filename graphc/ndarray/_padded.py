"""The array of a batch's padded lists. A lookup by it reads zeros at the padding, in a block as in a module."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from graphc._calling import calls, padding
from graphc.ndarray import _running
from graphc.ndarray._array import NDArray
from graphc.ndarray._convert import wrap
from graphc.passes.operators import OPERATORS, Operator
from graphc.passes.operators.indexing import IDS, REST
from graphc.runtime.errors import InvalidValueError
from graphc.runtime.memory.store import Store

HOLDS_ZERO = "holds the id 0, which a lookup takes for padding. Count ids from 1, or use Keys."


class PaddedArray(NDArray):
    """Ids that are padded with 0, or that were computed from such ids."""

    _real: Any = None  # the array that is zero at the padding, unless this one is that itself
    _holds_zero = False  # a list had 0 as an item, which a saved or compiled lookup could not tell from padding

    def _like(self, method: Any, *args: Any, **keywords: Any) -> Any:
        """The result of a method of `NDArray` that only moves elements."""
        return moved(self, lambda array: method(array, *args, **keywords))

    def __getitem__(self, key: Any) -> Any:
        return self._like(NDArray.__getitem__, key)

    def reshape(self, *shape: Any, **keywords: Any) -> Any:
        return self._like(NDArray.reshape, *shape, **keywords)

    def copy(self) -> Any:
        return self._like(NDArray.copy)

    def detach(self) -> Any:
        return self._like(NDArray.detach)

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        return padded_like(self, wrap(self._store).astype(dtype, copy))

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (wrap(self._store), self._real, self._holds_zero)

    def _label(self) -> str:
        return wrap(self._store)._label()

    def _index(self, table: Any, key: tuple[Any, ...]) -> Any:
        """`table[key]`, where the key holds this array."""
        arrays = [item for item in key if isinstance(item, list) or getattr(item, "ndim", 0) > 0]
        items = [IDS if any(item is ids for ids in arrays) else _item(item) for item in key]
        return table._run("_getitem", table, *arrays, key=tuple(items))

    @staticmethod
    def _call(operator: Operator, called: str, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """An operator's call that has such an array among its inputs."""
        plain = {id(x): wrap(x._store) for x in (*args, *keywords.values()) if isinstance(x, PaddedArray)}
        own = {name: keywords.pop(name) for name in _running.KEYWORDS if name in keywords}
        if "dtype" not in operator.parameters and keywords.get("dtype", ...) is None:
            del keywords["dtype"]
        given, attrs = calls.split_arguments(operator, called, args, keywords)
        inputs = {role: plain.get(id(x), x) for role, x in given.items()}
        real = {role: inputs[role] if x._real is None else x._real for role, x in given.items() if id(x) in plain}
        out, zeros = own.get("out"), {role for role in real if given[role]._holds_zero}
        if (role := padding.padded_role(operator, attrs, real)) is None:
            result = _run(operator.name, *inputs.values(), **attrs, out=plain.get(id(out), out))
            if out is not None or type(result[0] if isinstance(result, list) else result) is not NDArray:
                return result if out is None else out
            found = padding.real_of_result(_run, operator, inputs, attrs, real, result)
            if isinstance(result, list):
                return [
                    _marked(x, mask, bool(zeros)) for x, mask in zip(result, found or [None] * len(result), strict=True)
                ]
            return _marked(result, found, bool(zeros))
        require_no_zero(given[role], role)
        rows = padding.looked_up(_run, operator, inputs, attrs, real, role)
        if out is not None:
            return rows.copyto(out)
        return rows if rows.dtype.kind == "f" else _marked(rows, padding.real_of_rows(_run, real[role], rows))


def _in_place(name: str) -> Any:
    def update(self: PaddedArray, other: Any) -> Any:
        if self._real is None:  # the zeros are about to stop telling where the padding is
            self._real = wrap(self._store).copy()
        return getattr(NDArray, name)(self, other)

    return update


for _name in ("__iadd__", "__isub__", "__imul__", "__ifloordiv__", "__imod__"):
    setattr(PaddedArray, _name, _in_place(_name))
_running.padded_classes.add(PaddedArray)


def _item(item: Any) -> Any:
    if isinstance(item, slice):
        return tuple(None if n is None else int(n) for n in (item.start, item.stop, item.step))
    return REST if item is ... else None if item is None else int(item)


def _run(name: str, *inputs: Any, **attrs: Any) -> Any:
    operator = OPERATORS[name]
    if operator.variadic:
        return _running.run(operator, name, inputs, attrs)
    return _running.run(operator, name, (), dict(zip(operator.inputs, inputs, strict=False)) | attrs)


def _marked(array: Any, real: Any, holds_zero: bool = False) -> Any:
    if real is None or type(array) is not NDArray:
        return array
    marked = padded_array(array._store)
    marked._real, marked._holds_zero = None if real is array else real, holds_zero
    return marked


def _unpickled(array: Any, real: Any, holds_zero: bool) -> Any:
    """Pickles name this function."""
    return _marked(array, array if real is None else real, holds_zero)


def padded_array(store: Store, items: np.ndarray | None = None) -> Any:
    """`items` is zero just at the padding, and is given if one of the items is 0."""
    array = object.__new__(PaddedArray)
    array._store = store
    if items is not None:
        array._real, array._holds_zero = wrap(Store("dense", items.shape, [items])), True
    return array


def padded_like(source: Any, array: Any, move: Callable[[Any], Any] = lambda real: real) -> Any:
    """`array`, which `move` made of the elements of `source`, with the padding of that if it has any."""
    if type(source) is not PaddedArray:
        return array
    return _marked(array, array if source._real is None else move(source._real), source._holds_zero)


def moved(source: Any, move: Callable[[Any], Any]) -> Any:
    """The result of a function that only moves the elements of an array, with the padding where it went."""
    return padded_like(source, move(wrap(source._store) if type(source) is PaddedArray else source), move)


def masked_at_padding(value: Any) -> Any:
    """Padded lists as a masked array of NumPy, and any other value as it is."""
    if type(value) is not PaddedArray:
        return value
    values = value.asnumpy()
    return np.ma.MaskedArray(values, (values if value._real is None else value._real.asnumpy()) == 0)


def require_no_zero(value: Any, name: str) -> None:
    """For lists that a table is looked up by."""
    if type(value) is PaddedArray and value._holds_zero:
        raise InvalidValueError(f"a list in {name!r} {HOLDS_ZERO}")


def is_padded(value: Any) -> bool:
    """Whether it is an input whose zeros are padding."""
    if type(value) is not PaddedArray:
        return False
    if value._real is None or value._holds_zero:
        return True
    return value.dtype.kind == "i" and np.array_equal(value.asnumpy() == 0, value._real.asnumpy() == 0)


def hides_padding(value: Any) -> bool:
    """Whether it holds ids that were computed from padded ones, and whose zeros no longer say where the padding is."""
    return type(value) is PaddedArray and value.dtype.kind == "i" and not is_padded(value)
