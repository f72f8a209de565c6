"""The user's graph: variables and calls of operators, as they were written, before any shape is known."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from graphc.passes.ir.nodes import ordered
from graphc.runtime.errors import InvalidValueError, Location
from graphc.runtime.memory.store import Store

if TYPE_CHECKING:
    from graphc.passes.operators.record import Operator

IN_BODY = "__in_loop__"  # the attribute of the calls that were made inside a loop's body
KEYED = "__keyed__"  # the attribute that makes a variable a keyed table, and holds its settings


@dataclass(frozen=True, eq=False, repr=False)
class Variable:
    """An input. A setting of None is left to inference or to the binding; so is a dimension of 0 in `shape`."""

    name: str
    location: Location
    shape: tuple[int, ...] | None = None
    dtype: str | None = None
    stype: str | None = None
    grad_stype: str | None = None
    grad_req: str | None = None
    init: Any = None
    lr_mult: float | None = None
    wd_mult: float | None = None
    extra: Mapping[str, str] = field(default_factory=dict)  # the user's own attributes

    @property
    def keyed(self) -> bool:
        return KEYED in self.extra


@dataclass(frozen=True, eq=False, repr=False)
class Constant:
    """An array written into the graph, such as the list in `table[[0, 2]]`. It is no argument."""

    name: str
    location: Location
    value: Store


@dataclass(frozen=True, eq=False, repr=False)
class Call:
    """One use of an operator. `attrs` holds every parameter, parsed; `input_names` says what each input is."""

    name: str
    location: Location
    operator: Operator
    inputs: tuple[Entry, ...]
    input_names: tuple[str, ...]
    attrs: Mapping[str, Any]
    extra: Mapping[str, str] = field(default_factory=dict)


Source: TypeAlias = Variable | Constant | Call


class Entry(NamedTuple):
    """One output of a node."""

    node: Source
    position: int = 0

    @property
    def name(self) -> str:
        if not isinstance(self.node, Call):
            return self.node.name
        several = self.node.operator.numbers_outputs(self.node.attrs)
        return f"{self.node.name}_output{self.position if several else ''}"


def nodes(outputs: Iterable[Entry]) -> list[Source]:
    """Every node, inputs first: the order of MXNet's `list_arguments`."""
    return ordered((e.node for e in outputs), lambda n: [e.node for e in n.inputs] if isinstance(n, Call) else [])


_SETTINGS = ("shape", "dtype", "stype", "grad_stype", "grad_req", "init", "lr_mult", "wd_mult")


def variables(order: Iterable[Source]) -> dict[str, Variable]:
    """The variables by name. Two of one name are one, with the settings of both."""
    found: dict[str, Variable] = {}
    for node in order:
        if isinstance(node, Variable):
            first = found.setdefault(node.name, node)
            if first is not node:
                settings = {key: _merged(first, node, key) for key in _SETTINGS}
                found[node.name] = Variable(node.name, first.location, extra={**node.extra, **first.extra}, **settings)
    return found


def _merged(first: Variable, second: Variable, key: str) -> Any:
    a, b = getattr(first, key), getattr(second, key)
    if a is not None and b is not None and a != b:
        raise InvalidValueError(
            f"variable {first.name!r} has {key}={a!r} at {first.location} and {key}={b!r} at {second.location}"
        )
    return b if a is None else a


def auxiliary_names(order: Iterable[Source]) -> list[str]:
    """The variables that operators keep up to date themselves, such as a moving mean."""
    states = (
        entry.node.name
        for node in order
        if isinstance(node, Call)
        for role, entry in zip(node.input_names, node.inputs, strict=True)
        if role in node.operator.auxiliary and isinstance(entry.node, Variable)
    )
    return list(dict.fromkeys(states))


def of_one_step(order: Iterable[Source]) -> set[Source]:
    """The calls that have a value only inside their loop."""
    found: set[Source] = set()
    for node in order:
        if isinstance(node, Call) and node.operator.in_loops != "end":
            found.update([node] if node.operator.in_loops or any(e.node in found for e in node.inputs) else [])
    return found
