"""The caller's own ids of an index's items: from positions to ids, and from ids to positions."""

from __future__ import annotations

import functools
import itertools
import numbers
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from graphc.metric._base import require_exact
from graphc.ndarray._convert import existing_store
from graphc.ndarray._frames import is_pandas
from graphc.ndarray._layouts import csr_from_sorted
from graphc.ndarray._padded import PaddedArray, masked_at_padding
from graphc.runtime.errors import InvalidTypeError, InvalidValueError, ShapeError
from graphc.runtime.memory.store import Store
from graphc.runtime.process.forking import cached_property


class Catalogue:
    def __init__(self, ids: Any, count: int) -> None:
        self.ids = np.arange(count) if ids is None else _as_ids(ids)
        self.ids.flags.writeable = False
        if self.ids.shape != (count,):
            raise ShapeError(f"ids has shape {self.ids.shape}; expected one id for each of the {count} vectors")
        self._are_positions = self.ids.dtype.kind in "iuf" and np.array_equal(self.ids, np.arange(count))
        self._kinds = {"numbers"} if self._are_positions and count else _checked_kinds(self.ids.tolist())

    def at(self, positions: np.ndarray) -> np.ma.MaskedArray:
        """The ids, which are masked where a position is -1. Under the mask lies no item's id, if the dtype has one."""
        absent = positions < 0
        ids = np.full(positions.shape, _no_id(self.ids.dtype), self.ids.dtype)
        ids[~absent] = self.ids[positions[~absent]]
        return np.ma.MaskedArray(ids, absent)

    @cached_property
    def _positions(self) -> dict[Any, int]:
        return dict(zip(self.ids.tolist(), itertools.count()))

    def excluded(self, exclude: Any, queries: int) -> Store:
        """A csr matrix with a row for each query, and an entry at each item that it leaves out."""
        shape = queries, len(self.ids)
        if (store := existing_store(exclude)) is not None and store.layout == "csr":
            return self._checked_matrix(store, shape)
        if not _is_list(exclude):
            raise InvalidTypeError(f"exclude is {exclude!r:.80}; expected a list of ids for each query")
        if getattr(exclude, "shape", None) == shape and shape[1] > 2 and np.isin(exclude, (0, 1)).all():
            raise InvalidValueError("exclude holds a 0 or a 1 for each item. Pass lists of ids, or a csr matrix.")
        lists = [_excluded_by_one(row) for row in _python_values(exclude)]
        if len(lists) != queries:
            raise ShapeError(f"exclude has {len(lists)} lists of ids, and there are {queries} queries")
        ids = list(itertools.chain.from_iterable(lists))
        self._require_comparable(ids)
        columns = np.fromiter(map(self._positions.get, ids, itertools.repeat(-1)), np.int64, len(ids))
        rows = np.arange(queries).repeat(np.fromiter(map(len, lists), np.int64, queries))
        entries = np.unique((rows * shape[1] + columns)[columns >= 0])
        return csr_from_sorted(np.ones(len(entries), np.uint8), *np.divmod(entries, max(shape[1], 1)), shape)

    def _checked_matrix(self, store: Store, shape: tuple[int, int]) -> Store:
        if not self._are_positions:
            raise InvalidValueError(
                "exclude is a matrix, whose columns could stand for ids or for positions. Pass a list of ids for each "
                "query, or make the index without ids=."
            )
        if store.shape != shape:
            raise ShapeError(f"exclude has shape {store.shape}; expected {shape}, with a column for each item")
        return store

    def _require_comparable(self, ids: list[Any]) -> None:
        """An id that the index lacks is no error, so one of another type would leave nothing out, in silence."""
        types = set(map(type, ids))
        if self._kinds and (others := {cls for cls in types if _kind(cls) not in self._kinds}):
            for value in (value for value in ids if type(value) in others and not _is_missing(value)):
                raise InvalidTypeError(
                    f"exclude holds {value!r:.80}, and the ids of the index are {' and '.join(sorted(self._kinds))}"
                )
        for floats in (cls for cls in types if issubclass(cls, float | np.floating)):
            require_exact(np.array([value for value in ids if type(value) is floats]), "an excluded id")


def _as_ids(given: Any) -> np.ndarray:
    """A copy. Text is held as Python's strings, and integers stay exact."""
    if not _is_list(given) or isinstance(given, set | frozenset):
        raise InvalidTypeError(f"ids is {given!r:.80}; expected an array, a column or a list, in the vectors' order")
    if np.ma.is_masked(given):
        raise InvalidValueError("ids has masked elements; expected an id for each vector")
    if isinstance(given, list | tuple | range):
        ids = np.fromiter(_python_values(given), object, len(given))
        if all(isinstance(value, numbers.Integral) for value in ids):
            ids = ids.astype(np.int64) if all(-(2**63) <= value < 2**63 for value in ids) else ids
        return ids
    ids = np.asarray(given)
    return require_exact(ids.astype(object if ids.dtype.kind in "UST" else ids.dtype), "an id")


def _checked_kinds(ids: list[Any]) -> set[str]:
    types = set(map(type, ids))
    if not types <= {int, str} and any(map(_is_missing, ids)):
        position = list(map(_is_missing, ids)).index(True)
        raise InvalidValueError(f"ids[{position}] is missing; expected an id for each vector")
    try:
        distinct = len(set(ids))
    except TypeError as error:
        raise InvalidTypeError(f"ids has to hold values such as numbers or text: {error}") from None
    if distinct < len(ids):
        [(value, count)] = Counter(ids).most_common(1)
        raise InvalidValueError(f"the id {value!r:.80} occurs {count} times. Keep one row for each item.")
    return set(map(_kind, types))


@functools.cache
def _kind(cls: type) -> str:
    if issubclass(cls, numbers.Number) and cls is not bool:
        return "numbers"
    return "text" if issubclass(cls, str) else f"of type {cls.__name__}"


def _no_id(dtype: np.dtype) -> Any:
    return np.iinfo(dtype).max if dtype.kind == "u" else -1 if dtype.kind in "if" else None


def _is_missing(value: Any) -> bool:
    is_nan = isinstance(value, float | np.floating) and value != value
    return value is None or is_nan or value is np.ma.masked or type(value).__name__ in ("NAType", "NaTType")


def _is_list(value: Any) -> bool:
    is_sized = isinstance(value, Collection) or (hasattr(value, "__len__") and hasattr(value, "__getitem__"))
    return is_sized and not isinstance(value, str | bytes | Mapping) and getattr(value, "ndim", 1) > 0


def _python_values(values: Any) -> Iterable[Any]:
    """The elements of any library's array or column, with no integer turned into a float on the way."""
    if is_pandas(values) and values.ndim == 2:
        return values.itertuples(index=False)
    if hasattr(values, "asnumpy"):
        values = masked_at_padding(values) if isinstance(values, PaddedArray) else values.asnumpy()
    if isinstance(values, np.ndarray):
        require_exact(np.ma.compressed(values), "an id")
    method = next((name for name in ("to_pylist", "to_list", "tolist") if hasattr(values, name)), None)
    return getattr(values, method)() if method else values


def _excluded_by_one(row: Any) -> list[Any]:
    if type(row) is list:
        return row
    if _is_missing(row):
        return []
    if not _is_list(row):
        raise InvalidTypeError(
            f"exclude has {row!r:.80} for a query; expected a list of ids for each, as in [[3, 7], [], [5]]"
        )
    return list(_python_values(row))
