"""The operator with which a graph keeps track of padding among ids that it computes."""

import numpy as np

from graphc.passes.ir import core
from graphc.passes.ir.nodes import Node
from graphc.passes.operators.binary import choose
from graphc.passes.operators.record import operator
from graphc.passes.operators.samples import Ids, example, sample
from graphc.runtime.ir.expr import FLOATS


@operator(
    "_padded",
    moves=True,
    reference=lambda data, real, padding_id: np.where(real != 0, data, padding_id),
    example=example([4, 5, 6], [1, 1, 0], padding_id=-1),
    samples=[sample((5, 4), Ids((5, 4), 2), padding_id=0)],
)
def padded(data: Node, real: Node, *, padding_id: int) -> Node:
    """`data` where `real` is not zero, and elsewhere `padding_id`."""
    return choose(real, data, core.full((), padding_id, data.dtype if data.dtype in FLOATS else "int64"))
