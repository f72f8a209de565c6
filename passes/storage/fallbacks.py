"""Inserts a conversion wherever storage inference found no native rule, each with the record that reports it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from graphc.passes.ir import core, dims
from graphc.passes.ir.nodes import Node, Origin, ordered, transform
from graphc.passes.storage.inference import Storages
from graphc.runtime.ir.expr import Shape

_NONZERO = "sym.where({value}, %s, sym.zeros_like({value}))"
_BY_HAND = "convert {value} yourself, with .tostype('default')"

# Each follows "Try:", and may name the fallback's {value} and its {node}.
REMEDIES = {
    "scatter_add": "sym.sparse.scatter_add to change the stored values only, or add after the product or sum "
    "that makes {value} small",
    "stored_values": f"{_NONZERO % '<this result>'} to change the nonzero values only, or {_BY_HAND}",
    "softmax": f"for a softmax over the nonzero values only, divide {_NONZERO % 'sym.exp({value})'} by its sum along "
    f"the axis, or {_BY_HAND}",
    "statistic": f"scale {{value}} without shifting it, as L2Normalization does, or {_BY_HAND}",
    "two_axes": f"keep the result to two dimensions, or {_BY_HAND}",
    "convert": f"if it is meant to be dense, {_BY_HAND}",
    "first_axis": "store the array with the axis that is looked up first, or reshape it to two dimensions",
    "sparse_parts": "make the dense part sparse too, with .tostype(), or give each part a weight and add the products",
    "flat_ids": "flatten the ids, with .reshape(-1), so that the result has two dimensions and stays csr",
    "dense_gradient": "read the variable only by lookups of rows or products with csr data, or drop its grad_stype",
    "lazy_update": "pass lazy_update=True to the optimizer, to update only the rows that the batch touched",
    "dense_weight": "read {node} only by lookups or products with csr data, or drop its stype='row_sparse'",
    "row_rule": "store {node} with its ids along the rows, or use an optimizer that works element by element",
    "replicated": "store the table with its ids along the rows, so that it is split between the ranks",
    "declare": "give {node} that storage type, with stype= on its Variable or stype_dict= at bind",
    "exported": "drop the NumPy or DLPack view of {node} (asnumpy() copies), or pass lazy_update=True",
}


@dataclass(frozen=True)
class Fallback:
    """`value`, of that shape and dtype, is stored or swept whole for the sake of the node at `origin`."""

    origin: Origin
    value: str
    dims: Shape
    shape: tuple[int, ...]  # `dims` at the bound sizes
    dtype: str
    input_stypes: tuple[str, ...]
    output_stypes: tuple[str, ...]
    reason: str
    remedy: str  # a key of REMEDIES
    arrays: int = 1

    @property
    def nbytes(self) -> int:
        return self.arrays * math.prod(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def advice(self) -> str:
        """The remedy, in the names of this model."""
        return REMEDIES[self.remedy].format(value=self.value, node=self.origin.name)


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


def insert_fallbacks(roots: Iterable[Node], storages: Storages) -> dict[Node, Node]:
    def rule(node: Node) -> Node:
        storage = storages[node]
        if not storage.densifies:
            return node
        stypes = [storages[x].stype for x in node.inputs], storage.stype

        def dense(x: Node) -> Node:
            # A gradient is linear in its sparse part, so only a move can lose that. It is news only for a table.
            if node.origin.phase == "backward":
                reported = node.origin.of_parameters and node.op in ("reshape", "transpose")
            else:
                reported = not storages.is_born_sparse(x, node.origin)
            fallback = record(node.origin, x, _name(x, node.origin), stypes, *_worded(node, storages))
            return converted(x, "default", fallback if reported else None)

        if node.op == "take":  # only the rows that are looked up become dense
            table, ids = node.inputs
            flat = replace(node, inputs=(table, core.reshape(ids, [math.prod(ids.shape)])))
            return core.reshape(dense(replace(flat, shape=(flat.inputs[1].shape[0], table.shape[1]))), node.shape)
        return node.with_inputs([dense(x) if k in storage.densifies else x for k, x in enumerate(node.inputs)])

    return transform(roots, rule)
