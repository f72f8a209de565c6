"""The core IR: immutable nodes of a few mathematical operations, which say nothing about storage.

Every operator expands into these (`core.py` builds them), and the forward pass, the gradient and the update are
all made of them.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

from graphc.runtime.errors import UNKNOWN, GraphcError, Location
from graphc.runtime.ir.expr import Shape


@dataclass(frozen=True)
class Origin:
    """The user's node that a core node works for, and in which phase: forward, backward or update."""

    name: str
    op: str
    location: Location
    phase: str = "forward"
    of_parameters: bool = False  # it is the gradient of a value made from parameters alone, and so of their size


_NOWHERE = Origin("", "", UNKNOWN)
_origin: ContextVar[Origin] = ContextVar("origin", default=_NOWHERE)


@contextmanager
def working_for(origin: Origin) -> Iterator[None]:
    """Nodes built inside get this origin."""
    token = _origin.set(origin)
    try:
        yield
    finally:
        _origin.reset(token)


@contextmanager
def blaming(origin: Origin, details: Callable[[], str] = str) -> Iterator[None]:
    """An error raised inside names the user's node and its line."""
    try:
        yield
    except GraphcError as error:
        where = "" if origin.location in (error.location, _NOWHERE.location) else f" at {origin.location}"
        error.message = f"{origin.name} ({origin.op}{where}): {error.message.removesuffix('.')}.{details()}"
        error.args = (error.message,)
        raise


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    op: str
    inputs: tuple[Node, ...]
    shape: Shape
    dtype: str
    attrs: Mapping[str, Any] = field(default_factory=dict)
    weak: bool = False  # like a Python number, it takes the precision of the floats that it meets
    origin: Origin = field(default_factory=_origin.get)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def with_inputs(self, inputs: Sequence[Node]) -> Node:
        if (inputs := tuple(inputs)) == self.inputs:
            return self
        return Node(self.op, inputs, self.shape, self.dtype, self.attrs, self.weak, self.origin)

    def __repr__(self) -> str:
        return f"<{self.op} {self.origin.name} {self.dtype}{list(self.shape)}>"


T = TypeVar("T")


def ordered(roots: Iterable[T], inputs: Callable[[T], Iterable[T]] = lambda n: n.inputs) -> list[T]:  # type: ignore[attr-defined]
    """Everything that the roots depend on, inputs first and left to right, without recursion."""
    order: list[T] = []
    seen: set[T] = set()
    stack: list[tuple[T | None, Iterator[T]]] = [(None, iter(roots))]
    while stack:
        for item in stack[-1][1]:
            if item not in seen:
                seen.add(item)
                stack.append((item, iter(inputs(item))))
                break
        else:
            if (done := stack.pop()[0]) is not None:
                order.append(done)
    return order


def transform(roots: Iterable[Node], rule: Callable[[Node], Node]) -> dict[Node, Node]:
    """Rebuild a graph through `rule`, which sees each node with its inputs already rebuilt."""
    new: dict[Node, Node] = {}
    with working_for(_origin.get()):
        for node in ordered(roots):
            _origin.set(node.origin)
            new[node] = rule(node.with_inputs([new[i] for i in node.inputs]))
    return new


def substituted(roots: Iterable[Node], given: Mapping[Node, Node]) -> dict[Node, Node]:
    """Rebuild a graph with the `given` nodes in place of theirs."""
    new: dict[Node, Node] = {}
    for node in ordered(roots, lambda n: () if n in given else n.inputs):
        new[node] = given.get(node) or node.with_inputs([new[x] for x in node.inputs])
    return new


def structure(node: Node, inputs: Iterable[Hashable]) -> Hashable:
    """Equal for nodes that have equal values, given what stands for their inputs."""
    attrs = tuple(item for item in node.attrs.items() if item[0] != "gradient")
    return node.op, tuple(inputs), node.shape, node.dtype, attrs


def are_equal(a: Node, b: Node) -> bool:
    """Whether two nodes are computed in the same way from the same variables."""
    if a is b or a.shape != b.shape:
        return a is b
    first: dict[Hashable, Node] = {}
    same: dict[Node, Node] = {}
    for node in ordered([a, b]):
        same[node] = first.setdefault(structure(node, (same[x] for x in node.inputs)), node)
    return same[a] is same[b]
