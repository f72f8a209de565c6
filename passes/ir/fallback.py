"""The record of a fallback, which travels with its conversion through every pass, and the remedies that it may give."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from graphc.passes.ir.nodes import Origin
from graphc.runtime.ir.expr import Shape

_NONZERO = "sym.where({value}, %s, sym.zeros_like({value}))"
_BY_HAND = "convert {value} yourself, with .tostype('default')"

# Each follows "Try:", and may name the fallback's {value}, its {node} and a {later} one.
REMEDIES = {
    "scatter_add": "sym.sparse.scatter_add to change the stored values only, or add after the product or sum "
    "that makes {value} small",
    "stored_values": f"{_NONZERO % '<this result>'} to change the nonzero values only, or {_BY_HAND}",
    "stored_result": f"{_NONZERO % '<the result of {later}>'} to change the nonzero values only, or {_BY_HAND}",
    "log1p": "sym.log1p({value}), which is log({value} + 1) and keeps the zeros",
    "expm1": "sym.expm1({value}), which is exp({value}) - 1 and keeps the zeros",
    "softmax": f"sym.softmax({{value}}, stored=True) for a softmax over the stored values only, or {_BY_HAND}",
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
    "edited": "make the edit outside the step, and only to the rows that the batch reads",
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
    later: str = ""  # the last node after it that would make the value dense too

    @property
    def nbytes(self) -> int:
        return self.arrays * math.prod(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def advice(self) -> str:
        """The remedy, in the names of this model."""
        return REMEDIES[self.remedy].format(value=self.value, node=self.origin.name, later=self.later)


@dataclass(frozen=True)
class SkippedPositions:
    """Of a `grid` of examples and steps, `reader` reads only some, and `nodes` have a row only for each of those."""

    reader: Origin
    grid: tuple[int, int]
    nodes: tuple[Origin, ...]
