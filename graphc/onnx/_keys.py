"""From the keys of a keyed table to its slots, by the runtime's hash map.

A map is an attribute of its node, and no other node can share it. So the lookups of one table are joined into one.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from graphc.onnx import _arrays as arrays
from graphc.onnx._graph import Graph, Tensor
from graphc.passes.ir.keyed import KEYS
from graphc.passes.ir.nodes import Node, ordered
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Shape
from graphc.runtime.keyed.store import KeyedStore

MOST_HASHED = 1 << 26  # keys in all maps. Each takes up to 17 bytes of the model's own file, which holds under 2 GiB.


def joined_lookups(outputs: Sequence[Node]) -> dict[Node, list[Node]]:
    """For each node that finds slots, all those of its table that are as many lookups away from the inputs."""
    depths: dict[Node, int] = {}
    groups: defaultdict[tuple[str, int], list[Node]] = defaultdict(list)
    for node in ordered(outputs):
        depths[node] = max((depths[x] for x in node.inputs), default=0)
        if node.op == "ids" and node.attrs["mode"] == KEYS:
            depths[node] += 1
            groups[node.attrs["table"], depths[node]].append(node)
    return {node: group for group in groups.values() for node in group}


class KeyMaps:
    def __init__(self, g: Graph) -> None:
        self.graph, self.room = g, MOST_HASHED

    def slots(self, name: str, store: KeyedStore, wanted: Sequence[Tensor], shapes: Sequence[Shape]) -> list[Tensor]:
        """The slots for several arrays of keys. A key that has no row gets slot 0."""
        if len(wanted) == 1:
            return [self._found(name, store, wanted[0])]
        g = self.graph
        found = self._found(name, store, arrays.concat(list(map(arrays.flat, wanted))))
        parts = g.several("Split", [found, arrays.vector(g, list(map(expr.product, shapes)))], ["int64"] * len(shapes))
        return list(map(arrays.reshape, parts, shapes))

    def _found(self, name: str, store: KeyedStore, wanted: Tensor) -> Tensor:
        g, (keys, slots) = self.graph, store.sorted_keys()
        if not 0 < len(keys) <= self.room:
            return _searched(g, name, keys, slots, wanted)
        self.room -= len(keys)
        attrs = {"keys_int64s": keys, "values_int64s": slots, "default_int64": 0}
        return g.append("ai.onnx.ml.LabelEncoder", [wanted], ["int64"], attrs)[0]


def _searched(g: Graph, name: str, keys: np.ndarray, slots: np.ndarray, wanted: Tensor) -> Tensor:
    """By a binary search of arrays, which may be external data. Their first entry is for the keys with no row."""
    listed = g.array(f"{name}.keys", "int64", lambda: np.insert(keys, 0, 0))
    places = g.array(f"{name}.slots", "int32", lambda: np.insert(slots.astype(np.int32), 0, 0))
    found = arrays.bisect(listed, len(keys), len(keys), wanted)
    return listed[found].equals(wanted).where(places[found].cast("int64"), 0)
