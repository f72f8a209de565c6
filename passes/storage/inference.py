"""Storage inference: each node's layout, by the rule in its operation's record."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from graphc.passes.ir.nodes import Node, Origin, ordered
from graphc.passes.ir.storage import Storage, all_dense, sparse_operands
from graphc.passes.operations import OPERATIONS


def decide(node: Node, operands: Sequence[Storage]) -> Storage:
    operation = OPERATIONS[node.op]
    if operation.made_sparse and (made := operation.made_sparse(node, operands)) is not None:
        return made
    return operation.storage(node, operands) if sparse_operands(operands) else all_dense(operands)


class Storages(dict[Node, Storage]):
    """The storage of any node, inferred when it is first asked for."""

    def __missing__(self, node: Node) -> Storage:
        self.infer([node])
        return self[node]

    def is_born_sparse(self, x: Node, consumer: Origin) -> bool:
        """Whether the operator at `consumer` got `x`, or what it made `x` from, straight from dense values."""
        sources = ordered([x], lambda n: [n.inputs[k] for k in self[n].causes] if n.origin == consumer else ())
        given = [n for n in sources if n.origin != consumer or not self[n].causes]
        return self[x].born_sparse or all(self[n].born_sparse for n in given if self[n].layout != "dense")

    def deciding_use(self, grad: Node) -> Origin:
        """Of the uses of a variable that its gradient sums over, the one that gave it its storage."""
        while grad.op in ("map", "transpose", "reshape") and self[grad].causes:
            part = grad.inputs[self[grad].causes[0]]
            if part.origin.phase == "forward" or part.op == "variable":
                break
            grad = part
        return grad.origin

    def infer(self, roots: Iterable[Node]) -> None:
        for node in ordered(roots, lambda n: () if n in self else n.inputs):
            if node not in self:
                self[node] = decide(node, [self[x] for x in node.inputs])
