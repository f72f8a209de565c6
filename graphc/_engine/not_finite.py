"""Finds where in a graph a NaN or an infinity comes from."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphc._engine.arguments import Arguments
from graphc._engine.gradients import copy
from graphc._engine.programs import Stores
from graphc._running import seeds
from graphc.ndarray._convert import existing_store, wrap
from graphc.ndarray._layouts import stored_indices, stored_values
from graphc.ndarray._values import as_numpy
from graphc.passes.ir import graph
from graphc.passes.ir.graph import Call, Constant, Entry, Source, Variable, of_one_step
from graphc.passes.ir.keyed import tables_of
from graphc.passes.ir.nodes import ordered
from graphc.passes.model.assembly import Wanted, grad_name
from graphc.passes.model.expand import Expander
from graphc.passes.operators import OPERATORS
from graphc.passes.operators.binary import FAMILIES
from graphc.runtime.errors import Location
from graphc.runtime.memory.store import Store

if TYPE_CHECKING:
    from graphc._engine.compiled import Compiled


_ADDITIVE = {FAMILIES["plus"].arrays, FAMILIES["minus"].arrays} | {
    OPERATORS[name] for name in ("broadcast_add", "broadcast_sub", "elemwise_add", "elemwise_sub", "add_n", "where")
}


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


def search(
    function: Compiled, stores: Stores, training: bool, wanted: Mapping[str, Wanted], make: type[Compiled]
) -> NotFinite | None:
    """The cause of what is not finite in the outputs or the `wanted` gradients. Else the first NaN, if any.

    It runs a function, made by `make`, that keeps every value. The stores and the random stream stay as they were.
    """
    outputs = function.arguments.outputs
    order = graph.nodes(outputs)
    values, grads = _all_values(function, order, stores, training, wanted, make)
    bad = {node: place for node in order if (place := _worst(values.get(node, ())))}
    ruined = {name: place for name, grad in grads.items() if (place := first_bad_value(wrap(grad)))}
    ends = [*(entry.node for entry in outputs), *_factors(order, ruined)]
    harmful = set(ordered((node for node in ends if node in bad), lambda node: _bad_inputs(node, bad)))
    if ruined and not harmful:
        name, place = next(iter(ruined.items()))
        return NotFinite(grad_name(name), None, function.specs[name].location, *place)
    suspects = [node for node in bad if node in harmful or not harmful]
    first = next((node for node in suspects if math.isnan(bad[node][1])), None)
    source = first or next((node for node in reversed(suspects) if harmful), None)
    while source is not None and (inputs := _bad_inputs(source, bad)):
        source = inputs[0]
    if (node := first if first and source and _writes_infinity(source) else source) is None:
        return None
    return NotFinite(node.name, node.operator.name if isinstance(node, Call) else None, node.location, *bad[node])


def _all_values(
    function: Compiled,
    order: Sequence[Source],
    stores: Stores,
    training: bool,
    wanted: Mapping[str, Wanted],
    make: type[Compiled],
) -> tuple[dict[Source, list[Store]], dict[str, Store]]:
    """The outputs of each node, and the gradients."""
    outputs, specs = function.arguments.outputs, function.specs
    in_loops = of_one_step(order)  # a loop answers for its body
    whole = [n for n in order if isinstance(n, Call) and n not in in_loops]
    entries = [Entry(n, k) for n in whole for k in range(n.operator.outputs(n.attrs))]
    if function.keyed:  # what is made from such a table has no whole value
        shapes = {name: stores[name].shape for name in specs}
        nodes = Expander(outputs, shapes=shapes, exact=False).expand(False).values
        entries = [entry for entry in entries if not tables_of(nodes[entry])]
    probe = make(
        Arguments([*outputs, *entries]),
        {
            n: s._replace(shape=stores[n].shape, dtype=stores[n].dtype, layout=stores[n].layout)
            for n, s in specs.items()
        },
        {name: Wanted(stored_only=want.stored_only) for name, want in wanted.items()},
        losses=function.losses or len(outputs),
        policy="ignore",
        tables=function.tables,
    )
    feed, random = {**stores, **{name: copy(stores[name]) for name in probe.arguments.auxiliary}}, seeds.get_state()
    try:
        probe.gradients(feed, keeps=False) if wanted else probe.predict(feed, training)
    finally:
        seeds.set_state(random)
    values: dict[Source, list[Store]] = {n: [stores[n.name]] for n in order if isinstance(n, Variable)}
    for entry, store in zip(entries, probe.take_outputs()[len(outputs) :], strict=True):
        values.setdefault(entry.node, []).append(store)
    return values, {name: probe.results["grad", name] for name in wanted}


def _factors(order: Sequence[Source], names: Collection[str]) -> Iterator[Source]:
    """The values that scale the gradients of those variables. What is only added or chosen, as a mask is, does not."""
    reached: set[Source] = {node for node in order if isinstance(node, Variable) and node.name in names}
    for node in order:
        if isinstance(node, Call) and (through := [k for k, e in enumerate(node.inputs) if e.node in reached]):
            reached.add(node)
            if node.operator not in _ADDITIVE:
                yield from (e.node for k, e in enumerate(node.inputs) if through != [k] or e.node.name in names)


def _worst(stores: Iterable[Store]) -> tuple[int, float] | None:
    places = [place for store in stores if (place := first_bad_value(wrap(store)))]
    return max(places, key=lambda place: math.isnan(place[1]), default=None)


def _bad_inputs(node: Source, bad: Collection[Source]) -> list[Source]:
    return [entry.node for entry in node.inputs if entry.node in bad] if isinstance(node, Call) else []


def _writes_infinity(node: Source) -> bool:
    """Whether the graph itself says that the node is infinite, as a mask does."""
    if not isinstance(node, Call):
        return False
    constants = [wrap(entry.node.value) for entry in node.inputs if isinstance(entry.node, Constant)]
    return any(isinstance(x, float) and math.isinf(x) for x in node.attrs.values()) or not all(
        map(is_finite, constants)
    )


def is_finite(array: Any, name: str = "the array") -> bool:
    values = _values(array, name)
    return values.dtype.kind != "f" or np.count_nonzero(np.isfinite(values)) == values.size


def first_bad_value(array: Any, name: str = "the array") -> tuple[int, float] | None:
    """The row and the value of an array's first NaN, or else of its first infinity."""
    if is_finite(array, name):
        return None
    store, values = existing_store(array), np.atleast_1d(_values(array, name))
    position = np.unravel_index(np.argmax(np.isinf(values) + 2 * np.isnan(values).view(np.uint8)), values.shape)
    row = int(position[0])
    if store is not None and store.stype == "csr":
        row = int(store.read()[2].searchsorted(row, "right")) - 1
    elif store is not None and store.stype == "row_sparse":
        row = int(stored_indices(store)[row])
    return row, float(values[position])


def _values(array: Any, name: str) -> np.ndarray:
    store = existing_store(array)
    return as_numpy(array, name) if store is None else stored_values(store)
