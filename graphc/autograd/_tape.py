"""What recording leaves behind: nodes that name their inputs, and nothing computed."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from graphc.passes.ir.graph import Variable
from graphc.passes.operators import Operator
from graphc.runtime.errors import InvalidValueError, Location
from graphc.runtime.memory.store import Store


class Kind(NamedTuple):
    """All that is known of a value before it is computed."""

    shape: tuple[int, ...]
    dtype: str
    layout: str


@dataclass(frozen=True, eq=False)
class Operation:
    """An operator with its parameters. Equal ones are one object, so that graphs compare quickly."""

    operator: Operator
    roles: tuple[str, ...]
    attrs: Mapping[str, Any]
    training: bool
    random: bool  # its last input is a seed, so that computing it again draws the same numbers
    stateful: bool  # it updates its auxiliary inputs


class Gradient:
    """Where an array's gradient goes. It is `fresh` from a backward pass until a trainer has used it."""

    __slots__ = ("array", "fresh", "kind", "request", "store")

    def __init__(self, array: Any, request: str) -> None:
        self.array, self.store, self.request, self.fresh = array, array._store, request, False
        self.kind = request, self.store.stype


class Leaf:
    """An input: a private copy, or an array's own store with its count of `writes` when it was recorded."""

    __slots__ = ("batched", "copy", "gradient", "keyed", "name", "store", "writes")

    def __init__(
        self,
        store: Store,
        writes: int | None,
        name: str,
        gradient: Gradient | None = None,
        batched: bool = False,
        keyed: Variable | None = None,
    ) -> None:
        self.store, self.writes, self.name, self.gradient, self.batched = store, writes, name, gradient, batched
        self.keyed = keyed  # a keyed table's settings
        self.copy: Leaf | None = None  # what stands for this one while NumPy shares its memory


class Application:
    """One use of an operation. `known` has the outputs that were computed, each with its count of writes then."""

    __slots__ = ("after", "inputs", "known", "location", "operation", "spent", "updates")

    def __init__(self, operation: Operation, inputs: list[Value], location: tuple[str, int]) -> None:
        self.operation, self.inputs, self.location = operation, inputs, location
        self.known: dict[int, tuple[Store, int]] = {}
        self.updates = operation.stateful  # its states have not been updated yet
        self.after: Application | None = None  # an earlier one that has to update the same states first
        self.spent = False  # a backward pass has used it up

    def states(self) -> list[Store]:
        roles, auxiliary = self.operation.roles, self.operation.operator.auxiliary
        return [x.store for role, (x, _) in zip(roles, self.inputs, strict=False) if role in auxiliary]


Value = tuple[Any, int]  # a node or a leaf, and which of its outputs


class State(threading.local):
    def __init__(self) -> None:
        self.recording = self.training = False
        self.unread: list[weakref.ref[Any]] = []  # the recorded arrays that may have no value yet
        self.updating: list[Application] = []  # the nodes whose states may be waiting for their update
        self.copies: dict[int, Leaf] = {}  # the last copy of each store, by its id
        self.waiting: Any = None  # the backward pass that has been asked for, and has not run


state = State()


class Recording:
    """All that some values depend on, inputs first. Two graphs with equal `key` can share their programs.

    With `shortcuts`, a value that is known already is an input.
    """

    def __init__(self, roots: Iterable[Value], shortcuts: bool = False) -> None:
        self.leaves: list[Leaf] = []
        self.nodes: list[Application] = []
        self.places: dict[Any, int] = {}  # a node's position, or for a leaf -1 minus its position
        self.inputs: list[tuple[tuple[int, int], ...]] = []  # of each node, as places and outputs
        places, stack = self.places, [source for source, _ in roots][::-1]
        known: dict[Value, Value] = {}
        while stack:
            source = stack[-1]
            if source in places:
                stack.pop()
            elif type(source) is Leaf:
                self.leaves.append(stack.pop())
                places[source] = -len(self.leaves)
            else:
                if source.spent and not (shortcuts and source.inputs):
                    raise InvalidValueError(
                        f"an earlier backward() has used up the record of {Location(*source.location)}. "
                        "Give that call retain_graph=True."
                    )
                inputs = [_shortcut(x, known) for x in source.inputs] if shortcuts else source.inputs
                if missing := [x for x, _ in inputs if x not in places]:
                    stack += missing[::-1]
                    continue
                places[source] = len(self.nodes)
                self.nodes.append(stack.pop())
                self.inputs.append(tuple([(places[x], k) for x, k in inputs]))
        kinds = [
            (
                x.name,
                len(x.store.shape) if x.batched else x.store.shape,
                x.keyed is None,
                x.store.dtype,
                x.store.layout,
                x.gradient and x.gradient.kind,
            )
            for x in self.leaves
        ]
        self.key = (*[node.operation for node in self.nodes], *self.inputs, *kinds)

    def require_unchanged(self) -> None:
        for leaf in self.leaves:
            if leaf.writes is not None and leaf.writes != (leaf.store.base or leaf.store).writes:
                raise InvalidValueError(
                    f"{leaf.name} was changed in place, or shared with NumPy, after it was recorded, and its old "
                    "values are needed now. Read the results and gradients first, or record again."
                )


def _shortcut(value: Value, made: dict[Value, Value]) -> Value:
    source, k = value
    if type(source) is Leaf or k not in source.known or source.known[k][0].writes != source.known[k][1]:
        return value
    if value not in made:
        made[value] = Leaf(source.known[k][0], None, "value", batched=True), 0
    return made[value]
