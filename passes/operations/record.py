"""What a core operation is: one record, from which storage, gradients, loops and the split between ranks all follow.

The function that builds its nodes, and so gives their shape and dtype, is in `ir/`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from graphc.passes.buffers.patterns import Pattern
from graphc.passes.buffers.supports import Supports
from graphc.passes.buffers.values import Index, Value
from graphc.passes.ir.heights import Axis
from graphc.passes.ir.nodes import Node
from graphc.passes.ir.storage import Storage, read_whole
from graphc.runtime.ir.expr import Expr, Shape

Gradients: TypeAlias = Sequence[Node | None]
Link: TypeAlias = tuple[Axis, Axis]


class Split(NamedTuple):
    """An axis along which an operation can be done a piece at a time.

    `result` is that axis of the result, or None if the pieces are combined. `operands` has that of each operand, or
    None for one that every piece reads whole.
    """

    result: int | None
    operands: tuple[int | None, ...]


@dataclass(frozen=True)
class Operation:
    name: str
    # element(node, operands, index, the result's pattern) gives one element, whatever the operands' storage.
    element: Callable[[Node, Sequence[Value], Index, Pattern | None], Expr] | None = None
    # Or else lower(builder, node, *operands) makes the whole value, or a tuple for a node with several results.
    # With neither, it concerns the program's inputs and checks, and is a method in `lowering/lower.py`.
    lower: Callable[..., Any] | None = None
    storage: Callable[[Node, Sequence[Storage]], Storage] = read_whole  # when some operand is sparse
    made_sparse: Callable[[Node, Sequence[Storage]], Storage | None] | None = None  # whatever the operands are
    # The pattern of a sparse result, if that can be another than its operand's.
    pattern: Callable[[Supports, Node, Storage, Sequence[Value]], Pattern] | None = None
    gradient: Callable[[Node, Node, Sequence[bool]], Gradients] | None = None  # of the node, its gradient, and needs
    splits: Callable[[Node, Sequence[Shape]], Iterable[Split]] = lambda node, shapes: ()  # given the operands' shapes
    links: Callable[[Node], Iterable[Link]] | None = None  # the axes that grow together, if not just those of `splits`
    moves: bool = False  # each element of its result is one of its first operand's, or zero
    linear: bool = False  # in its first operand


OPERATIONS: dict[str, Operation] = {}


def operation(name: str, **fields: Any) -> None:
    assert name not in OPERATIONS, f"two operations are named {name}"
    OPERATIONS[name] = Operation(name, **fields)


def splits(node: Node) -> Iterable[Split]:
    return OPERATIONS[node.op].splits(node, [x.shape for x in node.inputs])


def links(node: Node) -> Iterable[Link]:
    return (OPERATIONS[node.op].links or tied)(node)


def tied(node: Node) -> Iterator[Link]:
    """The links that the node's splits imply."""
    for result, operands in splits(node):
        axes = [(x, k) for x, k in zip((*node.inputs, node), (*operands, result), strict=True) if k is not None]
        axes = [(x, k) for x, k in axes if x.shape[k] != 1]
        yield from ((axis, axes[-1]) for axis in axes[:-1])


def by_element(node: Node, shapes: Sequence[Shape]) -> Iterator[Split]:
    return (Split(k, tuple(None if shape[k] == 1 else k for shape in shapes)) for k in range(node.ndim))


def by_run(node: Node, shapes: Sequence[Shape]) -> Iterator[Split]:
    """For an operation along the last axis."""
    return (Split(k, (k,) * len(shapes)) for k in range(max(map(len, (node.shape, *shapes))) - 1))


def passed_on(node: Node, g: Node, needed: Sequence[bool]) -> Gradients:
    return [g]
