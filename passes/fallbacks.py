"""Inserts a conversion wherever storage inference found no native rule, each with the record that reports it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from graphc.passes import core, dims
from graphc.passes.ir import Node, Origin, transform
from graphc.passes.storage import Storages
from graphc.runtime.expr import Shape

REMEDIES = {
    "stored_values": "change only the stored values (sym.sparse.scatter_add, scatter_div), or apply it after the "
    "product or sum that makes the value small",
    "convert": "keep the value in a shape that its storage type holds, or convert it yourself with "
    "cast_storage(x, 'default') if it is small",
    "first_axis": "store the array with the axis that is looked up first, or reshape it to two dimensions",
    "sparse_parts": "make the dense part sparse too, with cast_storage, or multiply each part by its own weight and add",
    "flat_ids": "flatten the ids, so that the result has two dimensions and stays csr",
    "dense_gradient": "read the variable only by lookups or csr products, or drop its grad_stype",
    "lazy_update": "pass lazy_update=True to the optimizer, to update only the rows that the batch touched",
    "dense_weight": "read the weight only by lookups or csr products, or drop its stype='row_sparse'",
    "row_rule": "store the table with its ids along the rows, or use an optimizer that works element by element",
    "declare": "give the variable that storage type, with stype= or stype_dict=",
    "exported": "drop the NumPy or DLPack view of the weight (asnumpy() copies), or pass lazy_update=True",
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


def _name(x: Node) -> str:
    name = x.attrs["name"] if x.op == "variable" else x.origin.name
    return f"the gradient of {name}'s input" if x.origin.phase == "backward" else str(name)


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
                reported = not storages[x].born_sparse
            fallback = record(node.origin, x, _name(x), stypes, storage.why, storage.remedy)
            return converted(x, "default", fallback if reported else None)

        if node.op == "take":  # only the rows that are looked up become dense
            table, ids = node.inputs
            flat = replace(node, inputs=(table, core.reshape(ids, [math.prod(ids.shape)])))
            return core.reshape(dense(replace(flat, shape=(flat.inputs[1].shape[0], table.shape[1]))), node.shape)
        return node.with_inputs([dense(x) if k in storage.densifies else x for k, x in enumerate(node.inputs)])

    return transform(roots, rule)
