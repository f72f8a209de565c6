"""The parts of matrices below and above a diagonal."""

import operator as python
from collections.abc import Callable
from typing import Any

import numpy as np

from graphc.passes.ir import core
from graphc.passes.ir.nodes import Node
from graphc.passes.operators.binary import choose
from graphc.passes.operators.record import operator
from graphc.passes.operators.samples import example, sample


def _triangle(name: str, side: str, keeps: Callable[[Any, Any], Any], reference: Any) -> Callable[..., Node]:
    @operator(
        name,
        doc=f"Each matrix, with zeros {side} the diagonal that starts at column `k`. A vector stands for every row.",
        takes_masks=True,
        reference=reference,
        example=example([[1, 2], [3, 4]]),
        samples=[sample((5, 4)), sample((5, 4), k=1), sample((2, 3, 4), k=-1)],
    )
    def expand(data: Node, *, k: int = 0) -> Node:
        height, width = (data.shape[-1], *data.shape)[-2:]
        rows, columns = core.reshape(core.iota(height), (height, 1)), core.iota(width)
        return choose(core.predicate(lambda i, j: keeps(j - i, k), rows, columns), data)

    return expand


tril = _triangle("_tril", "above", python.le, np.tril)
triu = _triangle("_triu", "below", python.ge, np.triu)
