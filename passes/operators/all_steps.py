"""Turns the nodes of one step of a loop's body into nodes for all its steps, which are then the rows of each value."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from graphc.passes.ir import core, dims
from graphc.passes.ir.nodes import Node, blaming, ordered, working_for
from graphc.passes.ir.recurrence import Packing
from graphc.passes.operations.record import splits
from graphc.passes.operators.axes import move_axis
from graphc.runtime.errors import UnsupportedError
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Dim, Expr, Shape

STEP = "<step>"  # the name of every placeholder
_ON_LATER_AXES = ("reshape", "ids", "refuse", "pick", "place", "one_hot", "take_along", "stored", "uniform")


class Rows(NamedTuple):
    """A value of the body for all steps. The rows lie along `axis`, with `each` elements of it to a row."""

    node: Node
    axis: int = 0
    each: int = 1


def placeholder(shape: Shape, dtype: str) -> Node:
    """Stands for a value of one step while the body is traced. No two are equal."""
    return Node("variable", (), shape, dtype, {"name": STEP, "layout": "dense", "identity": object()})


def _resized(shape: Shape, axis: int, length: Dim) -> Shape:
    return (*shape[:axis], expr.as_dim(length), *shape[axis + 1 :])


class AllSteps:
    """`rows` starts with the placeholders. A node that is the same in every step stays as it is.

    `streams` are those of the random numbers that the body drew, which differ from step to step.
    """

    def __init__(self, packing: Packing, streams: Collection[int]) -> None:
        self.packing, self.streams = packing, streams
        self.rows: dict[Node, Rows] = {}
        self._constant: set[Node] = set()

    def _lifted(self, node: Node) -> Rows:
        raise NotImplementedError

    def _repeated(self, x: Node, axis: int, each: int) -> Node:
        raise NotImplementedError

    def of(self, node: Node, axis: int = 0, each: int = 1) -> Node:
        """The value of `node` in every step, with the rows along that axis."""
        if (rows := self._found(node)) is None:
            return self._repeated(node, axis, each)
        if (rows.axis, rows.each) != (axis, each):
            raise _mixing(node)
        return rows.node

    def _found(self, root: Node) -> Rows | None:
        for node in ordered([root], lambda n: () if n in self.rows or n in self._constant else n.inputs):
            if node in self.rows or node in self._constant:
                continue
            drawn = node.op == "uniform" and node.attrs["stream"] in self.streams
            if drawn or any(x in self.rows for x in node.inputs):
                with working_for(node.origin), blaming(node.origin):
                    # The draws for all steps get a stream of their own, so that no later loop takes them for a body's.
                    own = (
                        replace(node, attrs={**node.attrs, "stream": node.attrs["stream"] + (1 << 32)})
                        if drawn
                        else node
                    )
                    self.rows[node] = self._with_gradient(node) if node.op == "custom" else self._lifted(own)
            else:
                self._constant.add(node)
        return self.rows.get(root)

    def _with_gradient(self, node: Node) -> Rows:
        """A node with a gradient rule of its own. That rule is traced for one step too."""
        value, *inputs = node.inputs
        rows = self._found(value) or Rows(self.of(value))

        def part(x: Node, gradient: Node) -> Node:
            if x not in self.rows:
                raise UnsupportedError("in a loop, its gradient cannot reach an input that is the same in every step")
            try:
                return self.of(gradient, self.rows[x].axis, self.rows[x].each)
            except UnsupportedError:  # it would speak of values that the user never wrote
                raise UnsupportedError("its gradient cannot be part of a loop's body") from None

        def gradient(g: Node) -> list[Node | None]:
            one = placeholder(node.shape, g.dtype)
            self.rows[one] = rows._replace(node=g)
            parts = zip(inputs, node.attrs["gradient"](one), strict=True)
            return [None if where is None else part(x, where) for x, where in parts]

        lifted = [self.rows[x].node if x in self.rows else x for x in inputs]
        return rows._replace(node=core.with_gradient(rows.node, lifted, gradient, node.attrs["loss"]))


def _mixing(node: Node) -> UnsupportedError:
    return UnsupportedError(
        f"a value of shape {dims.concrete(node.shape)} in the loop's body mixes the examples of the batch, so they "
        f"cannot have lengths of their own"
    )


class ByExample(AllSteps):
    """For a body that keeps the examples apart: the steps of all examples take the place of the batch."""

    def _each(self, length: Dim) -> int | None:
        """How many elements of an axis belong to one example."""
        examples = self.packing.steps.shape[0]
        if isinstance(examples, Expr) and isinstance(each := expr.as_dim(expr.as_index(length) // examples), int):
            return each if each and expr.as_dim(examples * each) == length else None
        each = expr.hint(length) // expr.hint(examples) if expr.hint(examples) else 1
        return each if each and dims.same(length, examples * each) else None

    def _repeated(self, x: Node, axis: int, each: int) -> Node:
        """A value that each example has for all its steps, such as what the body attends to."""
        first, (examples, steps) = move_axis(x, axis, 0), self.packing.steps.shape
        shape = (examples, 1, each, *first.shape[1:])
        wide = core.broadcast(core.reshape(first, shape), _resized(shape, 1, steps))
        rows = core.reshape(self.packing.steps.of(wide), (self.packing.rows * each, *first.shape[1:]))
        return move_axis(rows, 0, axis)

    def _lifted(self, node: Node) -> Rows:
        known = {k: self.rows[x].axis for k, x in enumerate(node.inputs) if x in self.rows}
        for result, operands in [(0, (None,))] if node.op == "uniform" and node.ndim else splits(node):
            if result is None or any(operands[k] != axis for k, axis in known.items()):
                continue
            pairs = list(zip(node.inputs, operands, strict=True))
            each, *counts = (1 if axis is None else self._each(x.shape[axis]) for x, axis in [(node, result), *pairs])
            if each and all(counts):
                inputs = (x if k is None else self.of(x, k, n or 1) for (x, k), n in zip(pairs, counts, strict=True))
                shape = _resized(node.shape, result, self.packing.rows * each)
                return Rows(replace(node, inputs=tuple(inputs), shape=shape), result, each)
        raise _mixing(node)


class ByBatch(AllSteps):
    """For any other body: the whole batch is one example, and each value gains a first axis for the steps."""

    def _repeated(self, x: Node, axis: int, each: int) -> Node:
        return core.broadcast(x, (self.packing.rows, *x.shape))

    def _lifted(self, node: Node) -> Rows:
        shape, attrs, inputs = (self.packing.rows, *node.shape), dict(node.attrs), list(node.inputs)
        if node.op == "take" or (node.op == "matmul" and node.ndim == 2 and inputs[1] not in self.rows):
            return Rows(core.reshape(self._from_rows(node), shape))
        if node.op == "map":
            inputs = [self.of(x) if x in self.rows else core.reshape(x, (1, *x.shape)) for x in inputs]
        elif node.op != "uniform":
            inputs = [*map(self.of, inputs)]
        if node.op in ("reduce", "transpose"):
            attrs["axes"] = (0,) * (node.op == "transpose") + tuple(k + 1 for k in attrs["axes"])
        elif node.op in ("slice", "pad", "concat"):
            attrs |= {"axis": attrs["axis"] + 1, "lookup": False}
        elif node.op in ("pack", "earlier", "reorder", "nonzero"):
            raise UnsupportedError(
                "a loop's body cannot hold another loop, such as a recurrent layer, or a selection by a mask. Use a "
                "cell in place of the layer, and `where` in place of the selection"
            )
        elif node.op not in ("map", "matmul", *_ON_LATER_AXES):
            raise UnsupportedError("it cannot be part of a loop's body")
        return Rows(replace(node, inputs=tuple(inputs), shape=shape, attrs=attrs))

    def _from_rows(self, node: Node) -> Node:
        """A lookup, or a product with a weight, for the rows of all steps at once."""
        (first, second), rows = node.inputs, self.packing.rows
        if node.op == "matmul":
            return core.matmul(core.reshape(self.of(first), (rows * first.shape[0], first.shape[1])), second)
        if first not in self.rows:
            return core.take(first, self.of(second))
        # Each step has a table of its own, which is read as a run of elements, so that no sort is needed.
        n = expr.product(second.shape)
        runs = move_axis(core.reshape(self.of(first), (rows, first.shape[0], expr.product(first.shape[1:]))), 1, 2)
        wide = core.broadcast(core.reshape(runs, (rows, 1, *runs.shape[1:])), (rows, n, *runs.shape[1:]))
        return core.pick(wide, core.broadcast(core.reshape(self.of(second), (rows, n, 1)), wide.shape[:-1]))
