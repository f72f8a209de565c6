"""Copies a call's inputs into an executor's arrays: all of them, or on an error none.

The copy is what makes it safe for the caller to change or free an array at once, or to feed an output back. Only a
csr pattern that nobody can write again is shared instead.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from graphc._engine.compiled import Compiled
from graphc._running import policies
from graphc._running.overlap import overlapping
from graphc.ndarray._convert import assign, converted, existing_store
from graphc.ndarray._padded import PaddedArray, hides_padding, is_padded, require_no_zero
from graphc.ndarray._values import as_numpy
from graphc.runtime.errors import GraphcError, IdError, InvalidValueError, ShapeError
from graphc.runtime.ir.dtypes import EXACT_BELOW
from graphc.runtime.memory.store import Store
from graphc.symbol._inference import require_known

T = TypeVar("T")


class Feeder:
    def __init__(self, function: Compiled, stores: Mapping[str, Store]) -> None:
        self.function = function
        self.stores = {name: stores[name] for name in function.arguments.names}
        self.own = {store.owner for store in self.stores.values()}
        self.twins = {a: b for pair in overlapping(self.stores) for a, b in (pair, pair[::-1])}
        self._writes: dict[str, int] = {}  # each store's count after its last feed, to tell if it was written since
        self.fed = self._writes.keys()  # the data that has ever been fed

    def call(self, method: Callable[..., T], feed: Mapping[str, Any], *options: Any) -> T:
        """Take the feed in, and call a method of the function. If that fails, a parameter gets its old shape back."""
        replaced = self.copy(feed) if feed else ()
        try:
            return method({name: self.stores[name] for name in feed}, *options)
        except GraphcError:
            for store, before in replaced:
                store.adopt(before)
            raise

    def apart(self, feed: Mapping[str, Any]) -> dict[str, Store]:
        """The feed in stores of its own."""
        fresh = {name: Store.zeros(s.layout, s.shape, s.dtype) for name, s in self.stores.items() if name in feed}
        Feeder(self.function, self.stores | fresh).copy(feed)
        return fresh

    def copy(self, feed: Mapping[str, Any]) -> list[tuple[Store, Store]]:
        """Returns the stores that are not data and changed shape, each with what it held, in case shapes clash."""
        self.function.require_feedable(feed)
        staged: list[tuple[str, Store, Any]] = []
        shared = False
        for name, value in feed.items():
            target = self.stores.get(name)
            if target is None:
                require_known(feed, self.stores, "the feed")
                continue
            if type(value) is PaddedArray:
                if hides_padding(value):
                    self.function.allow_hidden_padding(name)
                elif is_padded(value) and self.function.skip_padding(name):
                    require_no_zero(value, name)
            source = getattr(value, "_store", None)
            if source is None:
                plain = (
                    type(value) is np.ndarray and target.layout == "dense" and value.dtype == target.buffers[0].dtype
                )
                source = value if plain else None
            elif (
                source.layout != target.layout
                or source.dtype != target.dtype
                or (owner := source.base or source).deferred
                or owner.missing
                or owner in self.own
            ):
                source = None
            if source is None or source.shape != target.shape or name in self.twins:
                source = self._stage(name, value, target, source)
            if target.exports or target.base:
                shared = True
            staged.append((name, target, source))
        if shared:
            staged = [(name, target, _apart(source, target, staged)) for name, target, source in staged]
        replaced, data = [], self.function.data
        for name, target, source in staged:
            if name in data:
                _overwrite(target, source)
                self._writes[name] = target.writes
                continue
            if source.shape != target.shape:
                replaced.append((target, _take_contents(target, source.shape)))
            _overwrite(target, source)
        return replaced

    def refuse_stale(self, feed: Mapping[str, Any]) -> None:
        """Training on a new batch with an earlier batch's labels would go unnoticed."""
        require_known(feed, self.stores, "the feed")
        for name in sorted(self.fed - feed.keys()):
            if self.stores[name].writes == self._writes[name]:
                where = self.function.specs[name].location
                raise InvalidValueError(
                    f"missing input: {name!r} ({where}) was fed to an earlier call, and not "
                    f"to this step. An input that stays the same is set through arg_dict."
                )

    def _stage(self, name: str, value: Any, target: Store, ready: Any) -> Any:
        """The value, checked, in the target's dtype and layout, and in memory that the feed does not write."""
        if name in self.twins:
            raise InvalidValueError(f"{name} and {self.twins[name]} are bound to one array, so neither can be fed")
        source = existing_store(value)
        if source is target:
            return source
        if source is not None:
            source.read()  # which may raise, and so comes before the first write
        given = source or as_numpy(value, name)
        spec = self.function.specs[name]
        if not spec.admits(given.shape):
            bound = tuple(None if k in spec.free else n for k, n in enumerate(spec.shape))
            advice = " Only the first dimension may change, and any that is bound as None." if spec.flexible else ""
            raise ShapeError(f"{name} has shape {given.shape}, and was bound with shape {bound}.{advice}")
        if ready is not None:
            return ready
        if source is not None and source.layout != "dense" and target.layout == "dense":
            reason = f"{name} is bound as a dense array, and is fed a {source.stype} one"
            policies.report_conversion(name, source, reason, "declare", self.function.policy)
        elif target.layout == "dense":
            values = as_numpy(value, name, None if spec.follows_feed else target.dtype)
            if values.dtype == bool and name in self.function.arguments.indexes and target.dtype != "bool":
                raise IdError(f"{name} is bound as ids, and is fed a mask. To select by it, give it dtype='bool'.")
            if values.dtype == np.uint64 and name in self.function.arguments.keys:
                values = values.view(np.int64)
            dtype = _exact_dtype(values, target.dtype) if spec.follows_feed else target.dtype
            are_ids = name in self.function.arguments.ids or (
                name in self.function.arguments.id_inputs.some and dtype == "int64"
            )
            if are_ids and (exact := EXACT_BELOW.get(values.dtype.name)) and (abs(values) >= exact).any():
                power = exact.bit_length() - 1
                raise IdError(
                    f"{name} holds {values.dtype} ids of 2**{power} or more, which may be their neighbours. Use int64."
                )
            try:
                values = converted(values, dtype, name)
            except InvalidValueError as error:
                raise (IdError(error.message) if are_ids else error) from None
            return values if source is None else np.array(values)
        elif (
            source is not None
            and source.owner not in self.own
            and (source.layout, source.dtype) == (target.layout, target.dtype)
        ):
            return source
        fresh = Store.zeros(target.layout, given.shape, target.dtype)
        assign(fresh, value, name)
        return fresh


def _exact_dtype(values: np.ndarray, dtype: str) -> str:
    """The dtype for an input from which ids are computed, which has `dtype` so far and is fed `values`."""
    if values.dtype.kind != "f":
        return "int64" if values.dtype.kind in "iu" else dtype
    large = values.dtype == np.float64 and bool((abs(values) >= EXACT_BELOW["float32"]).any())
    if (large or dtype == "int64") and (np.trunc(values) == values).all():
        return "int64"
    return "float64" if large else "float32" if dtype == "int64" else dtype


def _apart(source: Any, target: Store, staged: list[tuple[str, Store, Any]]) -> Any:
    """The source, or a copy if it is another library's view of memory that the feed writes."""
    if source is target or target.layout != "dense":
        return source
    values = source.read()[0] if type(source) is Store else source
    return values.copy() if any(np.may_share_memory(values, t.buffers[0]) for _, t, _ in staged) else source


def _take_contents(target: Store, shape: tuple[int, ...]) -> Store:
    """Give the target fresh memory of that shape, and return what it held."""
    before = Store(target.layout, target.shape, target.buffers, target.count)
    before.base = target.base
    target.adopt(Store.zeros(target.layout, shape, target.dtype))
    return before


def _overwrite(target: Store, source: Any) -> None:
    """The source has been read, or has nothing deferred."""
    if source is target:
        target.write()
    elif target.layout == "dense":
        values = source.buffers[0] if type(source) is Store else source
        if values.dtype != target.buffers[0].dtype:
            target.adopt(Store.zeros("dense", values.shape, values.dtype))
        elif values.shape != target.shape:
            target.make_room("dense", values.shape)
        target.write()[0][...] = values
        target.end_write()
    elif target.layout == "csr":
        target.copy_csr(source)
    else:
        if source.shape != target.shape:
            target.adopt(Store.zeros(target.layout, source.shape, target.dtype))
        target.set_rows(*source.stored_rows())
