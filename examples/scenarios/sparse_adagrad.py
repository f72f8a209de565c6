"""AdaGrad on a row-sparse weight: built in, and written by hand from public operators."""

import numpy as np

import graphc
from graphc import nd
from graphc.ndarray.sparse import RowSparseNDArray

LR, WD, EPS = 0.1, 0.5, 1e-7


def adagrad_by_hand(weight: RowSparseNDArray, grad: RowSparseNDArray, history: RowSparseNDArray) -> None:
    rows = grad.indices
    history += nd.square(grad)
    spread = nd.sqrt(nd.sparse.scatter_add(nd.sparse.retain(history, rows), EPS, rows))
    step = nd.sparse.scatter_div(grad, spread, rows)
    weight -= LR * (step + WD * nd.sparse.retain(weight, rows))


grad = nd.sparse.row_sparse_array(([[2.0, 0.0], [-1.0, 3.0]], [1, 3]), shape=(5, 2))
built_in, by_hand = (nd.array(np.ones((5, 2)), stype="row_sparse") for _ in range(2))
optimizer = graphc.optimizer.AdaGrad(learning_rate=LR, wd=WD, eps=EPS)
history, own_history = optimizer.create_state(0, built_in), nd.zeros((5, 2), stype="row_sparse")

with graphc.fallback("error"):
    optimizer.update(0, built_in, grad, history)
    adagrad_by_hand(by_hand, grad, own_history)

print(history)
print(built_in.asnumpy(), by_hand.asnumpy(), sep="\n")
