"""Arrays by key, in one process."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from graphc import ndarray as nd
from graphc.ndarray._convert import as_store, wrap
from graphc.optimizer import Optimizer, Updater
from graphc.runtime.errors import InvalidTypeError, InvalidValueError, ShapeError, UnsupportedError

__all__ = ["KVStore", "create"]


def _require_local(kvstore: Any) -> None:
    if not isinstance(kvstore, KVStore) and kvstore not in ("local", "device", None):
        raise UnsupportedError(
            f"kvstore is {kvstore!r}. To train in several processes, pass comm= to simple_bind, Module or Trainer."
        )


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _by_key(key: Any, value: Any) -> list[tuple[Hashable, list[Any]]]:
    if not isinstance(key, list | tuple):
        return [(key, _listed(value))]
    if len(key) != len(values := _listed(value)):
        raise InvalidValueError(f"there are {len(key)} keys and {len(values)} values")
    return [(one, _listed(arrays)) for one, arrays in zip(key, values, strict=True)]


class KVStore:
    """Made by `create`. Each method takes a key or a list of keys, and for each key an array or a list of arrays."""

    rank, num_workers = 0, 1

    def __init__(self, name: str = "local") -> None:
        _require_local(name)
        self.type = name
        self._arrays: dict[Hashable, Any] = {}
        self._updater: Updater | None = None

    def _checked(self, key: Any, value: Any) -> list[tuple[Hashable, list[Any]]]:
        pairs = _by_key(key, value)
        for one, arrays in pairs:
            if one not in self._arrays:
                raise InvalidValueError(f"the key {one!r} has no value: call init first")
            for array in arrays:
                if not isinstance(array, nd.NDArray):
                    raise InvalidTypeError(f"key {one!r}: expected an NDArray; got {array!r:.80}")
                if array.shape != self._arrays[one].shape:
                    raise ShapeError(f"key {one!r} has shape {self._arrays[one].shape}, not {array.shape}")
        return pairs

    def init(self, key: Any, value: Any) -> None:
        """Store a copy under a new key."""
        new = {one: wrap(as_store(arrays[0])).copy() for one, arrays in _by_key(key, value)}
        if taken := [one for one in new if one in self._arrays]:
            raise InvalidValueError(f"the key {taken[0]!r} has a value already")
        self._arrays |= new

    def set_optimizer(self, optimizer: Optimizer) -> None:
        """From now on, what is pushed is a gradient, by which the optimizer updates the stored array."""
        self._updater = Updater(optimizer)

    def push(self, key: Any, value: Any, priority: int = 0) -> None:
        """Replace the stored array by the sum of those given, or update it if there is an optimizer."""
        for one, arrays in self._checked(key, value):
            total = arrays[0] if len(arrays) == 1 else nd.add_n(*arrays)
            if self._updater is None:
                total.copyto(self._arrays[one])
            else:
                self._updater(one, total, self._arrays[one])

    def pull(self, key: Any, out: Any = None, priority: int = 0, ignore_sparse: bool = True) -> None:
        """Copy the stored array into `out`. A sparse `out` is passed over unless `ignore_sparse` is False."""
        for one, targets in self._checked(key, out):
            for target in targets:
                if target.stype == "default" or not ignore_sparse:
                    self._arrays[one].copyto(target)

    def row_sparse_pull(self, key: Any, out: Any = None, priority: int = 0, row_ids: Any = None) -> None:
        """Give `out` just the rows `row_ids`, which is one array for all targets or a list with one for each."""
        targets = [(one, target) for one, arrays in self._checked(key, out) for target in arrays]
        ids = [x for item in _listed(row_ids) for x in _listed(item)]
        if len(ids) not in (1, len(targets)) or not all(hasattr(x, "shape") for x in ids):
            raise InvalidValueError(f"row_ids has to be an array, or a list of {len(targets)} arrays")
        parts = [
            nd.retain(self._arrays[one], np.unique(wrap(as_store(ids[k % len(ids)])).asnumpy()))
            for k, (one, _) in enumerate(targets)
        ]
        for part, (_, target) in zip(parts, targets, strict=True):
            part.copyto(target)


def create(name: str = "local") -> KVStore:
    """A store in this process. "local" and "device" mean the same."""
    return KVStore(name)
