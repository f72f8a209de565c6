"""Arithmetic on each element of some arrays, worked out once for all shapes, and then copied for each use."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from graphc.passes.ir import core, dims
from graphc.passes.ir.nodes import Node, ordered
from graphc.runtime.errors import GraphcError
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Expr

_DEEPEST = 24  # of a joined function, since the passes walk it by recursion


class Template(NamedTuple):
    """The first of `inputs` is a matrix, and each of the others has its shape or is one number."""

    inputs: Sequence[Node]
    steps: Sequence[Node]
    outputs: Sequence[Node]

    def at(self, inputs: Sequence[Node]) -> list[Node]:
        """The outputs for those inputs, which have the dtypes that it was made for."""
        sizes = dict(zip(self.inputs[0].shape, inputs[0].shape, strict=True))
        new = dict(zip(self.inputs, inputs, strict=True))
        for x in self.steps:
            shape = tuple([sizes.get(n, n) for n in x.shape])
            new[x] = Node(x.op, tuple([new[operand] for operand in x.inputs]), shape, x.dtype, x.attrs, x.weak)
        return [new[x] for x in self.outputs]


def template(
    build: Callable[[Sequence[Node], Sequence[Node]], Sequence[Node]], matrices: Sequence[Node], numbers: Sequence[Node]
) -> Template | None:
    """Of `build(matrices, numbers)`. None if it does more than map, or depends on the shape of the matrices."""
    shape = expr.size("height", 2), expr.size("width", 3)
    arrays = [core.variable("<matrix>", shape, x.dtype, weak=x.weak) for x in matrices]
    scalars = [core.variable("<number>", x.shape, x.dtype, weak=x.weak) for x in numbers]
    inputs = [*arrays, *scalars]
    with dims.recording() as guards:
        try:
            outputs = build(arrays, scalars)
        except GraphcError:  # it may yet work on the shapes at hand, and else says so then
            return None
    if guards or not all(_serves_any_shape(x, shape) for x in _steps(outputs, inputs)):
        return None
    outputs = _with_joined_maps(outputs)
    return Template(inputs, _steps(outputs, inputs), outputs)


def _steps(outputs: Sequence[Node], inputs: Sequence[Node]) -> list[Node]:
    return [x for x in ordered(outputs) if x not in inputs]


def _serves_any_shape(node: Node, shape: expr.Shape) -> bool:
    is_number = all(n == 1 for n in node.shape)
    if node.op == "map":
        return (is_number or node.shape == shape) and not any(e.op == "size" for e in expr.walk(node.attrs["function"]))
    return is_number if node.op == "reshape" else node.op == "empty" and node.shape == shape


def _with_joined_maps(outputs: Sequence[Node]) -> list[Node]:
    """A map of matrices that only another map reads becomes a part of that one, as inlining would make it anyway."""
    order, new = ordered(outputs), dict[Node, Node]()
    readers = Counter([*outputs, *(x for node in order for x in set(node.inputs))])
    for node in order:
        new[node] = made = node.with_inputs([new[x] for x in node.inputs])
        inner = {new[x] for x in node.inputs if readers[x] == 1 and _may_join(new[x])}
        if node.op == "map" and node.attrs["pattern_of"] is None and inner:
            new[node] = _joined(made, inner)
    return [new[x] for x in outputs]


def _may_join(x: Node) -> bool:
    return x.op == "map" and Expr in map(type, x.shape) and x.attrs["function"].depth < _DEEPEST


def _joined(node: Node, inner: set[Node]) -> Node:
    operands = list(dict.fromkeys(y for x in node.inputs for y in (x.inputs if x in inner else [x])))
    values = {x: expr.arg(k, x.dtype) for k, x in enumerate(operands)}

    def function_of(x: Node, known: dict[Node, Expr]) -> Expr:
        return expr.substitute(x.attrs["function"], {expr.arg(k, y.dtype): known[y] for k, y in enumerate(x.inputs)})

    function = function_of(node, values | {x: function_of(x, values) for x in inner})
    return replace(node, inputs=tuple(operands), attrs={"function": function, "pattern_of": None, "gradient": None})
