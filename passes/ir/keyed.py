"""Keyed tables in the core graph. One is a table of `SLOTS` rows, and a lookup first turns its keys into slots."""

from __future__ import annotations

from graphc.passes.ir.nodes import Node, ordered
from graphc.runtime.routines.keys import SLOTS

KEYS = "keys"  # the mode of an "ids" node that finds slots. Its inputs are the keys, and perhaps which are no padding.


def tables_of(x: Node) -> list[str]:
    """The keyed tables whose slots are the first axis of `x`."""
    sources = ordered([x], lambda node: node.inputs if node.shape[:1] == (SLOTS,) else ())
    return list(dict.fromkeys(n.attrs["name"] for n in sources if n.attrs.get("keyed") and x.shape[0] == SLOTS))


def slots(table: str, keys: Node, counted: Node | None = None) -> Node:
    """The slot of each key. Where `counted` is zero, the key is padding: it reads zeros, and gets no row."""
    if keys.op == "ids" and keys.attrs.get("table") == table:
        return keys
    inputs = (keys,) if counted is None else (keys, counted)
    return Node("ids", inputs, keys.shape, "int64", {"length": SLOTS, "mode": KEYS, "table": table})
