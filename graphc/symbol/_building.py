"""Adding one operator to a graph: its name, its constants, and a variable for each input that is left out."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from graphc import _wiring
from graphc._calling import arithmetic, calls, ufuncs
from graphc.ndarray import _running
from graphc.ndarray._convert import as_store, wrap
from graphc.passes.ir import graph
from graphc.passes.ir.graph import Entry
from graphc.passes.operators import OPERATORS, Operator
from graphc.runtime.errors import InvalidTypeError, InvalidValueError, Location, user_location
from graphc.symbol import _scope, _variables
from graphc.symbol._inference import infer_storage_type

KEYWORDS = ("name", "attr")

_counters: defaultdict[str, Iterator[int]] = defaultdict(itertools.count)


def is_operand(value: Any) -> bool:
    return hasattr(value, "_entries") or _running.is_operand(value)


def _automatic_name(hint: str) -> str:
    return f"{hint}{next(_counters[hint])}"


def _constant(value: Any, name: str, location: Location, what: str) -> Entry:
    """A copy, so that the graph does not change with the caller's array."""
    if not is_operand(value) and not hasattr(value, "__array__"):
        raise InvalidTypeError(f"{what} is {value!r:.80}; expected a symbol or an array")
    value = [value] if arithmetic.is_number(value) else value
    store = as_store(value, what)
    if hasattr(value, "_store"):
        store = wrap(store).copy()._store
    elif isinstance(value, list | tuple) and store.dtype == "float32":
        store = as_store(np.array(value, "float64"))
    return Entry(graph.Constant(name, location, store))


def _only_entry(entries: Sequence[Entry], what: str) -> Entry:
    if len(entries) != 1:
        raise InvalidValueError(f"{what} has {len(entries)} outputs; choose one, as in symbol[0]")
    return entries[0]


def _is_csr(entry: Entry) -> bool:
    if isinstance(entry.node, graph.Call):
        sources = (node for node in graph.nodes([entry]) if not isinstance(node, graph.Call))
        return any(_is_csr(Entry(node)) for node in sources) and infer_storage_type([entry], {})[1] == ["csr"]
    return (entry.node.stype if isinstance(entry.node, graph.Variable) else entry.node.value.stype) == "csr"


def missing_input(operator: Operator, name: str, role: str, location: Location, attr: dict[str, str]) -> Entry:
    return Entry(_variables.variable(f"{name}_{role}", location, operator.created.get(role, {}), attr))


def outputs(call: graph.Call) -> list[Entry]:
    return [Entry(call, k) for k in range(call.operator.outputs(call.attrs))]


def run(operator: Operator, called: str, args: tuple[Any, ...], keywords: dict[str, Any]) -> _wiring.symbols.Symbol:
    name, location = keywords.pop("name", None), user_location()
    attr = _scope.with_scoped(keywords.pop("attr", None))
    attr |= {f"__{key}__": str(keywords.pop(key)) for key in ("lr_mult", "wd_mult") if key in keywords}
    attr |= {key: str(keywords.pop(key)) for key in list(keywords) if key.startswith("__") and key.endswith("__")}
    if isinstance(keywords.get("out"), _wiring.symbols.Symbol):  # MXNet takes it, and a symbol never changes
        del keywords["out"]
    for key in ("out", "dtype"):  # np.sum(x) and its kin call the method with these as None
        if key not in operator.parameters and keywords.get(key, ...) is None:
            del keywords[key]
    inputs, attrs = calls.split_arguments(operator, called, args, keywords)
    name = _automatic_name(called.lower()) if name is None else _variables.checked_name(name)
    entries = []
    for role, value in inputs.items():
        if value is None:
            entries.append(missing_input(operator, name, role, location, attr))
        elif isinstance(value, _wiring.symbols.Symbol):
            entries.append(_only_entry(value._entries, f"{called}: {role}"))
        else:
            entries.append(_constant(value, f"{name}_{role}", location, f"{called}: {role}"))
    if operator.on_csr is not None and len(entries) == len(operator.on_csr.inputs) and _is_csr(entries[0]):
        operator = operator.on_csr
    call = graph.Call(name, location, operator, tuple(entries), tuple(inputs), attrs, attr)
    return _wiring.symbols.Symbol(outputs(call), grouped=operator.numbers_outputs(attrs))


def function(key: str, name: str, module: str) -> Callable[..., Any]:
    """The function of the operator `key`, under another name."""
    return calls.function(OPERATORS[key], name, run, KEYWORDS, module)


def combine(family: str, lhs: Any, rhs: Any, **keywords: Any) -> _wiring.symbols.Symbol:
    operator, args = arithmetic.choose_operator(family, lhs, rhs)
    for operand in args:
        if not is_operand(operand):
            raise InvalidTypeError(f"{operator.name} cannot take {operand!r:.80}")
    comparison = family in ufuncs.COMPARISONS.values()
    called = operator.name if comparison else operator.name.replace("_scalar", "scalar")  # as MXNet names them
    return run(operator, called, args, keywords)
