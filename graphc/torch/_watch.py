"""Says, in some tens of nanoseconds for each, whether the Python values that a capture read are still the same."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from itertools import repeat
from operator import getitem, is_
from typing import Any

import torch

from graphc.torch._nests import flatten
from graphc.torch._reach import ABSENT, MOST_ITEMS, PLAIN, Place, Reach, own_containers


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


def _is_equal(a: Any, b: Any) -> bool:
    return a is b or (isinstance(a, PLAIN) and type(a) is type(b) and bool(a == b))


def _unplaced(container: Any) -> list[Iterable[Any]]:
    is_long = len(container) > MOST_ITEMS
    if isinstance(container, dict):
        return [container, container.values()] if is_long else [container]
    return [container] if is_long or isinstance(container, set) else []


class Watch:
    """`read` has the ids of the tensors that the graph reads, and `written` the places that the model writes."""

    def __init__(self, reach: Reach, read: Collection[int], written: Sequence[Place]) -> None:
        self._read, self._names = set(read), reach.names
        self._written = {(id(place.holder), place.key) for place in written}
        parts = {id(part) for module, _ in reach.modules for part in own_containers(module)}
        changing = {holder for holder, _ in self._written}
        written_to = [x for x, _, _ in reach.containers if id(x) in changing]
        looked_at = {id(x) for x in written_to if id(x) not in parts and not reach.is_only_filled(x)}
        self._values = [
            (place, value)
            for key, (place, value) in reach.values.items()
            if key not in self._written or key[0] in looked_at or place.key in reach.loaded or id(value) in self._read
        ]
        unwatched = changing - looked_at
        self._containers = [(x, len(before), path) for x, before, path in reach.containers if id(x) not in unwatched]
        self._objects = [(attributes, set(before), path) for attributes, before, path in reach.objects]
        self._arrays = [(x, x.tobytes(), path) for x, path in reach.arrays if reach.is_read(x, path)]
        # What has no place of its own: the members of a set, the order of a dict, and the items of a long container.
        self._contents = [
            (view, list(view), path)
            for x, length, path in self._containers
            if length and id(x) not in parts and reach.is_read(x, path)
            for view in _unplaced(x)
        ]
        self._modules, self._module_paths = [x for x, _ in reach.modules], [path for _, path in reach.modules]
        self._classes = list(map(type, self._modules))
        self._take_snapshot()

    def _take_snapshot(self) -> None:
        self._snapshot = Snapshot(
            (place[:2] for place, _ in self._values if not isinstance(place.holder, tuple)),
            (x for x, _, _ in (*self._containers, *self._objects)),
        )

    def holds(self) -> bool:
        """False also after a change that does no harm, which `review` then accepts."""
        return self._snapshot.holds() and self._changed_contents() is None

    def _changed_contents(self) -> str | None:
        if (classes := list(map(type, self._modules))) != self._classes:
            return self._module_paths[list(map(is_, classes, self._classes)).index(False)]
        for array, before, path in self._arrays:
            if array.tobytes() != before:
                return path
        for view, items, path in self._contents:
            if not all(map(is_, view, items)) and not all(map(_is_equal, view, items)):
                return path
        return None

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
        return self._changed_contents() or {key: new for key, new in replaced.items() if id(new) != key}

    def accept(self, replaced: dict[int, torch.Tensor]) -> None:
        """Go on from the values that `review` has passed."""
        self._read = {id(replaced[key]) if key in replaced else key for key in self._read}
        self._values = [(place, place.get()) for place, _ in self._values]
        self._take_snapshot()

    def _is_as_good(self, place: Place, old: Any, new: Any) -> bool:
        if isinstance(old, PLAIN):
            return _is_equal(old, new)
        if not isinstance(old, torch.Tensor) and (id(place.holder), place.key) not in self._written:
            return False
        tensors: list[Any] = []  # their values do not matter if the graph does not read them
        alike = flatten(old, tensors) == flatten(new, [])
        return alike and all(isinstance(x, torch.Tensor) and id(x) not in self._read for x in tensors)
