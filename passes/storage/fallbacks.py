"""Inserts a conversion wherever storage inference found no native rule, each with the record that reports it."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from graphc.passes.ir import core, dims
from graphc.passes.ir.fallback import Fallback
from graphc.passes.ir.nodes import Node, Origin, ordered, working_for
from graphc.passes.ir.storage import SPARSE_AXES
from graphc.passes.storage.inference import Storages, decide
from graphc.runtime.ir import expr


def converted(x: Node, stype: str, fallback: Fallback | None) -> Node:
    """The compiler's own conversion. From dense it stores everything, so that the pattern never depends on values."""
    node = core.cast_storage(x, stype)
    return replace(node, attrs={"stype": stype, "fallback": fallback, "whole": True})


def record(
    origin: Origin, x: Node, value: str, stypes: tuple[Sequence[str], str], reason: str, remedy: str
) -> Fallback:
    return Fallback(
        origin, value, x.shape, dims.concrete(x.shape), x.dtype, tuple(stypes[0]), (stypes[1],), reason, remedy
    )


def _name(x: Node, user: Origin) -> str:
    """The user's name for an operand. What an operator has made of its input on the way is named after that input."""
    source = x
    while source.origin == user and source.inputs and user.phase == "forward":
        source = source.inputs[0]
    if source is not x and x.op == "take":
        return f"the rows read from {_name(source, user)}"
    x = source
    name = x.attrs["name"] if x.op == "variable" else x.origin.name
    return f"the gradient of {name}'s input" if x.origin.phase == "backward" else str(name)


def _worded(node: Node, storages: Storages) -> tuple[str, str]:
    """The reason and the remedy, as near to what the user wrote as the node allows."""
    storage = storages[node]
    if storage.remedy == "convert" and node.op == "reshape":
        return storage.why, "two_axes"
    if storage.remedy != "stored_values":
        return storage.why, storage.remedy
    others = [x for k, x in enumerate(node.inputs) if k not in storage.densifies]
    inside = ordered(others, lambda x: x.inputs if x.origin == node.origin else ())
    if statistics := {x.attrs["combine"] for x in inside if x.op == "reduce" and x.origin == node.origin}:
        why = "it sets every element, zeros included, against a statistic of its whole row or column"
        return why, "softmax" if statistics == {"max"} else "statistic"
    if others:
        names = " and ".join(dict.fromkeys(_name(x, node.origin) for x in others))
        return f"it broadcasts {names} over every zero, which then need not be zero", storage.remedy
    function = node.attrs["function"]
    shifts = function.op in ("add", "sub") and [a.op for a in function.args] == ["arg", "const"]
    return storage.why, "scatter_add" if shifts else storage.remedy


def _with_readers(
    fallback: Fallback, node: Node, readers: Mapping[Node, Sequence[Node]], storages: Storages
) -> Fallback:
    """A remedy that keeps a value sparse is of no use if the next operation makes it dense. It has to cover both."""
    if fallback.remedy not in ("scatter_add", "stored_values"):
        return fallback
    kept = storages[node.inputs[storages[node].densifies[0]]]
    trial, later = {node: replace(kept, densifies=())}, None
    reached = ordered([node], lambda x: (y for y in readers.get(x, ()) if y.origin.phase == "forward"))
    for reader in reversed(reached[:-1]):
        if trial.keys().isdisjoint(reader.inputs):
            continue
        storage = decide(reader, [trial.get(x) or storages[x] for x in reader.inputs])
        if storage.densifies and storage.remedy != "stored_values":
            return replace(fallback, remedy="convert")
        if storage.densifies:
            later, storage = reader, trial[node]
        if storage.layout != "dense":
            trial[reader] = storage
    if later is not None:
        fallback = replace(fallback, remedy="stored_result", later=later.origin.name)
    if (
        len(node.inputs) == 1
        and len(users := readers.get(node, ())) >= 1
        and users[0].inputs == (node,)
        and users[0].op == "map"
    ):
        x = expr.arg(0, node.inputs[0].dtype)
        both = expr.substitute(users[0].attrs["function"], {expr.arg(0, node.dtype): node.attrs["function"]})
        spellings = {expr.call("log", x + 1): "log1p", expr.call("exp", x) - 1: "expm1"}
        if both in spellings and later in (None, users[0]):
            return replace(fallback, remedy=spellings[both])
    return fallback


def _among_stored(node: Node, storages: Storages) -> Node | None:
    """`selections.first_extreme` along a sparse axis, as one operation that makes nothing dense."""
    if node.op != "reduce" or not node.attrs.get("first") or node.inputs[0].op != "map":
        return None
    (x, best, positions), [axis] = node.inputs[0].inputs, node.attrs["axes"]
    x = x.inputs[0] if x.op == "convert" and "whole" in x.attrs else x
    while positions.op == "reshape":
        positions = positions.inputs[0]
    if axis not in SPARSE_AXES[storages[x].layout] or positions.op != "iota":  # a rank's are a slice of the batch's
        return None
    return Node("first_extreme", (x, best), node.shape, node.dtype, {"axis": axis})


def insert_fallbacks(roots: Iterable[Node], storages: Storages) -> dict[Node, Node]:
    order, readers = ordered(roots), defaultdict(list)
    for node in order:
        for x in node.inputs:
            readers[x].append(node)

    def rule(node: Node, original: Node) -> Node:
        storage = storages[node]
        if not storage.densifies:
            return _among_stored(node, storages) or node
        stypes = [storages[x].stype for x in node.inputs], storage.stype

        def dense(x: Node) -> Node:
            # In the backward pass, only a reshape or a transpose loses sparsity that the forward pass had. That is
            # reported for a parameter's gradient, whose size is a table's. Any other has the size of the batch.
            if node.origin.phase == "backward":
                reported = node.origin.of_parameters and node.op in ("reshape", "transpose")
            else:
                reported = not storages.is_born_sparse(x, node.origin)
            fallback = record(node.origin, x, _name(x, node.origin), stypes, *_worded(node, storages))
            if reported and storages[original].densifies:
                fallback = _with_readers(fallback, original, readers, storages)
            return converted(x, "default", fallback if reported else None)

        if node.op == "take":  # only the rows that are looked up become dense
            table, ids = node.inputs
            flat = replace(node, inputs=(table, core.reshape(ids, [math.prod(ids.shape)])))
            return core.reshape(dense(replace(flat, shape=(flat.inputs[1].shape[0], table.shape[1]))), node.shape)
        return node.with_inputs([dense(x) if k in storage.densifies else x for k, x in enumerate(node.inputs)])

    new: dict[Node, Node] = {}
    for node in order:
        with working_for(node.origin):
            new[node] = rule(node.with_inputs([new[x] for x in node.inputs]), node)
    return new
