"""Finds the first value in a graph that holds a NaN or an infinity."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from graphc._running import seeds
from graphc.ndarray._convert import as_store, existing_store, wrap
from graphc.ndarray._layouts import stored_indices, stored_values
from graphc.ndarray._values import as_numpy
from graphc.passes.ir import graph
from graphc.passes.ir.graph import Call
from graphc.passes.ir.keyed import tables_of
from graphc.passes.model.expand import Expander
from graphc.runtime.errors import InvalidValueError, Location
from graphc.symbol import Symbol
from graphc.symbol._inference import require_known


class NotFinite(NamedTuple):
    """Where a NaN or an infinity first appears. `operator` is None for an input, a parameter or a gradient."""

    name: str
    operator: str | None
    location: Location
    row: int
    value: float

    def __str__(self) -> str:
        made_by = f" ({self.operator})" if self.operator else ""
        return f"{self.location}: {self.name}{made_by} holds {self.value} in row {self.row}"


def find_not_finite(symbol: Symbol, arrays: Mapping[str, Any], is_train: bool = False) -> NotFinite | None:
    """The first node of the graph whose value is not finite, or None. A node comes after all of its inputs.

    `arrays` has every argument and auxiliary state. They and the random stream stay as they were.
    """
    variables = graph.variables(graph.nodes(symbol._entries))
    require_known(arrays, variables, "arrays")
    if missing := [name for name in variables if name not in arrays]:
        raise InvalidValueError(f"missing input: no array for {', '.join(map(repr, missing))}")
    values = {name: wrap(as_store(array, name)) for name, array in arrays.items()}
    entries = symbol.get_internals()._entries
    if any(variable.keyed for variable in variables.values()):  # what is made from such a table has no whole value
        shapes = {name: array.shape for name, array in values.items()}
        nodes = Expander(entries, shapes=shapes, exact=False).expand(False).values
        entries = tuple(e for e in entries if not isinstance(e.node, Call) or not tables_of(nodes[e]))
    computed = [entry for entry in entries if isinstance(entry.node, Call)]
    outputs = dict(zip(computed, _evaluate(Symbol(computed), values, is_train) if computed else (), strict=True))
    for entry in entries:
        node = entry.node
        if place := first_bad_value(outputs[entry] if entry in outputs else values[node.name]):
            return NotFinite(node.name, node.operator.name if isinstance(node, Call) else None, node.location, *place)
    return None


def _evaluate(symbol: Symbol, values: Mapping[str, Any], is_train: bool) -> list[Any]:
    arguments = {name: values[name] for name in symbol.list_arguments()}
    states = {name: values[name].copy() for name in symbol.list_auxiliary_states()}
    random = seeds.get_state()
    try:
        return symbol.bind(None, arguments, None, "null", states, "ignore").forward(is_train)
    finally:
        seeds.set_state(random)


def is_finite(array: Any, name: str = "the array") -> bool:
    values = _values(array, name)
    return values.dtype.kind != "f" or np.count_nonzero(np.isfinite(values)) == values.size


def first_bad_value(array: Any, name: str = "the array") -> tuple[int, float] | None:
    """The row and the value of an array's first NaN or infinity."""
    if is_finite(array, name):
        return None
    store, values = existing_store(array), np.atleast_1d(_values(array, name))
    position = np.unravel_index(np.argmin(np.isfinite(values)), values.shape)
    row = int(position[0])
    if store is not None and store.stype == "csr":
        row = int(store.read()[2].searchsorted(row, "right")) - 1
    elif store is not None and store.stype == "row_sparse":
        row = int(stored_indices(store)[row])
    return row, float(values[position])


def _values(array: Any, name: str) -> np.ndarray:
    store = existing_store(array)
    return as_numpy(array, name) if store is None else stored_values(store)
