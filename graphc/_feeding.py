"""Copies a call's inputs into an executor's arrays: all of them, or on an error none.

The copy is what makes it safe for the caller to change or free an array at once, or to feed an output back.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from graphc import _fallback
from graphc._inference import require_known
from graphc._overlap import overlapping
from graphc._setup import Setup
from graphc.ndarray._convert import assign, converted, existing_store
from graphc.ndarray._values import as_numpy
from graphc.passes.lowering.lower import EXACT_FLOAT32
from graphc.runtime.errors import IdError, InvalidValueError, ShapeError
from graphc.runtime.store import Store


class Feeder:
    def __init__(self, setup: Setup, stores: Mapping[str, Store]) -> None:
        self.setup = setup
        self.stores = {name: stores[name] for name in setup.arguments.names}
        self.own = {store.owner for store in self.stores.values()}
        self.twins = {a: b for pair in overlapping(self.stores) for a, b in (pair, pair[::-1])}

    def copy(self, feed: Mapping[str, Any]) -> None:
        staged: list[tuple[Store, Any]] = []
        for name, value in feed.items():
            target = self.stores.get(name)
            if target is None:
                require_known(feed, self.stores, "the feed")
                continue
            source = getattr(value, "_store", None)
            if source is None:
                plain = (
                    type(value) is np.ndarray and target.layout == "dense" and value.dtype == target.buffers[0].dtype
                )
                source = value if plain else None
            elif source.layout != target.layout or source.dtype != target.dtype or (source.base or source) in self.own:
                source = None
            if source is None or source.shape != target.shape or name in self.twins:
                source = self._stage(name, value, target, source)
            staged.append((target, source))
        for target, source in staged:
            _overwrite(target, source)

    def _stage(self, name: str, value: Any, target: Store, ready: Any) -> Any:
        """The value, checked, in the target's dtype and layout, and in memory that the feed does not write."""
        if name in self.twins:
            raise InvalidValueError(f"{name} and {self.twins[name]} are bound to one array, so neither can be fed")
        source = existing_store(value)
        if source is target:
            return source
        given = source or as_numpy(value, name)
        spec = self.setup.specs[name]
        if len(given.shape) != len(spec.shape) or given.shape[spec.flexible :] != spec.shape[spec.flexible :]:
            advice = " Only the first dimension may change." if spec.flexible else ""
            raise ShapeError(f"{name} has shape {given.shape}, and was bound with shape {spec.shape}.{advice}")
        if ready is not None:
            return ready
        if source is not None and source.layout != "dense" and target.layout == "dense":
            reason = f"{name} is bound as a dense array, and is fed a {source.stype} one"
            _fallback.report_conversion(name, source, reason, "declare", self.setup.policy)
        elif target.layout == "dense":
            values = as_numpy(value, name)
            if values.dtype == np.float32 and name in self.setup.arguments.ids and (abs(values) >= EXACT_FLOAT32).any():
                raise IdError(f"{name} holds float32 ids of 2**24 or more, which may be their neighbours. Use int64.")
            return (
                converted(values, target.dtype, name)
                if source is None
                else np.array(converted(values, target.dtype, name))
            )
        elif (
            source is not None
            and source.owner not in self.own
            and (source.layout, source.dtype) == (target.layout, target.dtype)
        ):
            return source
        fresh = Store.zeros(target.layout, given.shape, target.dtype)
        assign(fresh, value, name)
        return fresh


def _overwrite(target: Store, source: Any) -> None:
    if source is target:
        target.write()
    elif target.layout == "dense":
        if source.shape != target.shape:
            target.make_room("dense", source.shape)
        target.write()[0][...] = source.read()[0] if type(source) is Store else source
    elif target.layout == "csr":
        values, indices, indptr = source.read()
        count = source.count
        if count > len(target.buffers[0]) or source.shape != target.shape:
            target.make_room("csr", source.shape, max(len(target.buffers[0]), count + count // 4))
        own = target.buffers
        own[0][:count], own[1][:count], own[2][:], target.count, target.blank = values, indices, indptr, count, False
        target.touch()
    else:
        target.set_rows(*source.stored_rows())
