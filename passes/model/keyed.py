"""Refuses what a keyed table cannot do, which is all that needs its height or treats its keys as row numbers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from graphc.passes.ir import core
from graphc.passes.ir.keyed import KEYS
from graphc.passes.ir.nodes import Node, blaming, ordered
from graphc.runtime.errors import InvalidTypeError, InvalidValueError, UnsupportedError
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import FLOATS
from graphc.runtime.routines.keys import SLOTS


def _by_rows(node: Node, tables: Mapping[Node, str]) -> bool:
    """Whether each row of the node's value is made from the same row of its keyed inputs, and from no other table."""
    if node.shape[:1] != (SLOTS,):
        return False
    if node.op == "matmul":
        return node.inputs[0] in tables and node.inputs[1] not in tables
    if node.op == "transpose":
        return node.attrs["axes"][0] == 0
    if node.op in ("slice", "concat") and node.attrs["axis"] == 0:
        return False
    if node.op == "convert" and node.attrs["stype"] != "default":  # it would look at every row, to list those it stores
        return False
    known = node.op in ("map", "custom", "reduce", "reshape", "slice", "concat", "convert", "stored", "empty")
    return known and not any(x.op == "variable" for x in ordered([node], lambda n: _tall_inputs(n, tables))[:-1])


def _tall_inputs(node: Node, tables: Mapping[Node, str]) -> list[Node]:
    return [x for x in node.inputs if x not in tables and x.shape[:1] == (SLOTS,)]


def _whole(table: str) -> InvalidValueError:
    return InvalidValueError(
        f"it reads the keyed table {table!r} whole, or by row number, and such a table has no height. Look rows up by "
        f"key first, as in {table}[keys], and work on those"
    )


def check(outputs: Iterable[Node], effects: Iterable[Node]) -> None:
    """A keyed table may only be looked up, perhaps after some work row by row."""
    outputs, tables = list(outputs), dict[Node, str]()
    for node in ordered([*outputs, *effects]):
        if node.attrs.get("keyed"):
            tables[node] = node.attrs["name"]
        elif node.op == "ids" and node.attrs["mode"] == KEYS and node.inputs[0].dtype in FLOATS:
            with blaming(node.origin):
                raise InvalidTypeError(
                    f"the keys of {node.attrs['table']!r} are {node.inputs[0].dtype}, which cannot hold every key. "
                    "Give the inputs that they come from dtype='int64'"
                )
        elif names := list(dict.fromkeys(tables[x] for x in node.inputs if x in tables)):
            with blaming(node.origin):
                if node.op == "take" and node.inputs[1].attrs.get("table") == names[0]:
                    continue
                if not _by_rows(node, tables):
                    raise _whole(names[0])
                if len(names) > 1:
                    raise InvalidValueError(
                        f"it combines the keyed tables {names[0]!r} and {names[1]!r}, which hold different keys. "
                        "Look each up by itself, and combine the rows"
                    )
            tables[node] = names[0]
    for node in outputs:
        if node in tables:
            with blaming(node.origin):
                raise _whole(tables[node])


def key_inputs(outputs: Iterable[Node]) -> set[str]:
    """The variables from which keys are computed."""
    keys = (x.inputs[0] for x in ordered(outputs) if x.op == "ids" and x.attrs["mode"] == KEYS)
    return {x.attrs["name"] for x in ordered(keys) if x.op == "variable"}


def check_gradient(name: str, adds: bool, *stypes: str) -> None:
    if adds:
        raise UnsupportedError(f"grad_req of the keyed table {name!r} is 'add'; it takes 'write' or 'null'")
    if set(stypes) != {"row_sparse"}:
        raise InvalidValueError(
            f"the gradient of the keyed table {name!r} has to be row_sparse. Drop sparse_grad=False and grad_stype."
        )


def without_absent(grad: Node) -> Node:
    """A keyed table's gradient, less what slot 0 collects for the keys that have no row."""
    slots = core.reshape(core.iota(SLOTS), (SLOTS, 1))
    return core.elementwise(lambda slot, g: expr.select(slot > 0, g, 0), slots, grad, pattern_of=1)
