"""A symbol's answers about shapes, dtypes and storage types, each as (arguments, outputs, auxiliary states)."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from graphc.ndarray._values import checked_dtype, checked_sizes
from graphc.passes.ir import dims, graph
from graphc.passes.ir.graph import Entry
from graphc.passes.ir.nodes import Node
from graphc.passes.model.expand import Expander, Expansion, with_exact_ids
from graphc.passes.model.inputs import Spec, flexible_variables
from graphc.passes.model.rewrites import simplify
from graphc.passes.storage.inference import Storages
from graphc.runtime.errors import InvalidTypeError, InvalidValueError, ShapeError, suggestion
from graphc.runtime.memory.store import ARGUMENT_LAYOUT

Answers = tuple[Any, Any, Any]


def require_known(names: Iterable[str], known: Iterable[str], where: str) -> None:
    known = dict.fromkeys(known)
    for name in names:
        if name not in known:
            listed = ", ".join(list(known)[:20]) + (", ..." if len(known) > 20 else "")
            hint = suggestion(str(name), known)
            raise InvalidTypeError(f"{where}: the graph has no argument {name!r}.{hint} Its arguments are {listed}.")


def parse_shape(name: str, shape: Any) -> tuple[int, ...]:
    if not (sizes := checked_sizes(shape, f" of {name!r}")):
        raise ShapeError(f"the shape of {name!r} is (); expected one or more lengths")
    return sizes


def parse_dtype(name: str, dtype: Any) -> str:
    return checked_dtype(dtype, of=f" of {name!r}")


def parse_layout(name: str, stype: Any) -> str:
    if not isinstance(stype, str) or stype not in ARGUMENT_LAYOUT:
        raise InvalidValueError(f"the stype of {name!r} is {stype!r}; expected 'default', 'row_sparse' or 'csr'")
    return ARGUMENT_LAYOUT[stype]


def parsed(given: Mapping[str, Any] | None, known: Iterable[str], parse: Callable[[str, Any], Any], where: str) -> dict:
    require_known(given or (), known, where)
    return {name: parse(name, value) for name, value in (given or {}).items() if value is not None}


def _names(entries: Sequence[Entry]) -> list[str]:
    return list(graph.variables(graph.nodes(entries)))


def _answers(entries: Sequence[Entry], expansion: Expansion, answer: Callable[[Node | None], Any]) -> Answers:
    auxiliary = graph.auxiliary_names(graph.nodes(entries))
    arguments = [name for name in _names(entries) if name not in auxiliary]
    variables, values = expansion.variables, expansion.values
    outputs = [values.get(e) or variables.get(e.name) for e in entries]
    groups = [variables.get(name) for name in arguments], outputs, [variables.get(name) for name in auxiliary]
    a, b, c = ([answer(node) for node in group] for group in groups)
    return a, b, c


def infer_shape(entries: Sequence[Entry], shapes: Mapping[str, Any], partial: bool) -> Answers:
    """An unknown shape is () if `partial`, and else makes every answer None."""
    expansion = Expander(entries, shapes=parsed(shapes, _names(entries), parse_shape, "infer_shape")).expand(False)
    answers = _answers(entries, expansion, lambda node: dims.concrete(node.shape) if node else ())
    return answers if partial or all(map(all, answers)) else (None, None, None)


def infer_type(entries: Sequence[Entry], dtypes: Mapping[str, Any]) -> Answers:
    expander = Expander(entries, dtypes=parsed(dtypes, _names(entries), parse_dtype, "infer_type"))
    expansion, _ = with_exact_ids(expander, Expander.guess)
    return _answers(entries, expansion, lambda node: node and np.dtype(node.dtype).type)


def _as_bound(entries: Sequence[Entry], expansion: Expansion, data: Container[str]) -> Expansion:
    """The expansion in which the batch size may change. A batch of one row is then not taken as broadcast."""
    specs = {
        name: Spec(dims.concrete(x.shape), x.dtype, x.attrs["layout"], int(name in data))
        for name, x in expansion.variables.items()
    }

    def expanded(variables: Mapping[str, Node]) -> Expansion:
        return Expander(entries, given=variables).expand(False)

    return expanded(flexible_variables(specs, expanded))


def infer_storage_type(
    entries: Sequence[Entry], stypes: Mapping[str, Any], shapes: Mapping[str, Any] | None = None
) -> Answers:
    layouts = parsed(stypes, _names(entries), parse_layout, "infer_storage_type")
    given = parsed(shapes, _names(entries), parse_shape, "shapes")
    expander = Expander(entries, shapes=given, layouts=layouts)
    expansion = expander.guess()
    if given and expansion.variables.keys() <= Expander(entries, shapes=given).expand(False).variables.keys():
        expansion = _as_bound(entries, expansion, given)
    with dims.guessing():
        new, storages = simplify([*expansion.values.values(), *expansion.variables.values()]), Storages()
    return _answers(entries, expansion, lambda node: node and storages[new[node]].stype)
