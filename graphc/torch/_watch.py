"""Says, in some tens of nanoseconds for each, whether the Python values that a capture read are still the same."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from itertools import repeat
from operator import getitem, is_
from typing import Any

import numpy as np
import torch

from graphc.torch._nests import flatten
from graphc.torch._reach import ABSENT, PLAIN, Place, Reach


class Snapshot:
    """What some places hold now, and how long some containers are. `holds` runs no Python code for each."""

    def __init__(self, places: Iterable[tuple[Any, Any]], containers: Iterable[Any]) -> None:
        pairs = list(places)
        self._dicts = [holder for holder, _ in pairs if isinstance(holder, dict)]
        self._keys = [key for holder, key in pairs if isinstance(holder, dict)]
        self._values = list(map(dict.get, self._dicts, self._keys, repeat(ABSENT)))
        others = [(holder, key, Place(holder, key, "").get()) for holder, key in pairs if not isinstance(holder, dict)]
        self._holders, self._indices, self._items = ([x[k] for x in others if x[2] is not ABSENT] for k in range(3))
        self._containers = list(containers)
        self._lengths = list(map(len, self._containers))

    def holds(self) -> bool:
        try:
            return (
                list(map(len, self._containers)) == self._lengths
                and all(map(is_, map(dict.get, self._dicts, self._keys, repeat(ABSENT)), self._values))
                and all(map(is_, map(getitem, self._holders, self._indices), self._items))
            )
        except LookupError:
            return False


class Watch:
    """`read` has the ids of the tensors that the graph reads, and `written` the places that the model writes."""

    def __init__(self, reach: Reach, read: Collection[int], written: Sequence[Place]) -> None:
        self._read, self._names = set(read), reach.names
        self._written = {(id(place.holder), place.key) for place in written}
        self._values = [
            (place, value)
            for key, (place, value) in reach.values.items()
            if key not in self._written or place.key in reach.loaded or id(value) in self._read
        ]
        growing = {holder for holder, _ in self._written}
        self._containers = [(x, len(before), path) for x, before, path in reach.containers if id(x) not in growing]
        self._objects = [(attributes, set(before), path) for attributes, before, path in reach.objects]
        self._arrays = [array for array, _ in reach.arrays]
        self._array_paths = [path for _, path in reach.arrays]
        self._bytes = list(map(np.ndarray.tobytes, self._arrays))
        self._take_snapshot()

    def _take_snapshot(self) -> None:
        self._snapshot = Snapshot(
            (place[:2] for place, _ in self._values if not isinstance(place.holder, tuple)),
            (x for x, _, _ in (*self._containers, *self._objects)),
        )

    def holds(self) -> bool:
        """False also after a change that does no harm, which `review` then accepts."""
        return self._snapshot.holds() and list(map(np.ndarray.tobytes, self._arrays)) == self._bytes

    def review(self) -> str | dict[int, torch.Tensor]:
        """The path of a value that has changed. Failing that, by their ids, the tensors that others have replaced."""
        replaced: dict[int, torch.Tensor] = {}
        for place, old in self._values:
            new = place.get()
            if id(old) in self._read:
                if not isinstance(new, torch.Tensor) or replaced.setdefault(id(old), new) is not new:
                    return place.path
            elif new is not old and not self._is_as_good(place, old, new):
                return place.path
        for container, length, path in self._containers:
            if len(container) != length:
                return path
        for attributes, names, path in self._objects:
            for name in (attributes.keys() - names) & self._names:
                if (id(attributes), name) not in self._written:
                    return f"{path}.{name}"
        for array, before, path in zip(self._arrays, self._bytes, self._array_paths, strict=True):
            if array.tobytes() != before:
                return path
        return {key: new for key, new in replaced.items() if id(new) != key}

    def accept(self, replaced: dict[int, torch.Tensor]) -> None:
        """Go on from the values that `review` has passed."""
        self._read = {id(replaced[key]) if key in replaced else key for key in self._read}
        self._values = [(place, place.get()) for place, _ in self._values]
        self._take_snapshot()

    def _is_as_good(self, place: Place, old: Any, new: Any) -> bool:
        if isinstance(old, PLAIN):
            return type(old) is type(new) and bool(old == new)
        if not isinstance(old, torch.Tensor) and (id(place.holder), place.key) not in self._written:
            return False
        tensors: list[Any] = []  # their values do not matter if the graph does not read them
        alike = flatten(old, tensors) == flatten(new, [])
        return alike and all(isinstance(x, torch.Tensor) and id(x) not in self._read for x in tensors)
