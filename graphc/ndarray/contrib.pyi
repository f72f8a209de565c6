# Generated from the operators' records by `python -m tools.generate`. Do not edit.
# ruff: noqa
# fmt: off
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from numpy.typing import DTypeLike

from graphc._calling.arithmetic import Arithmetic
from graphc.ndarray._array import NDArray

__all__ = ['SparseEmbedding', 'getnnz', 'group_adagrad_update']

def SparseEmbedding(data: Any = None, weight: Any = None, input_dim: int | None = None, output_dim: int | None = None, dtype: DTypeLike | None = None, sparse_grad: bool | None = None, mode: Literal['raise', 'clip', 'wrap'] = 'raise', *, out: Any = None, name: str | None = None) -> NDArray:
    """`Embedding`, whose weight is row-sparse if the operator makes it."""
def getnnz(data: Any = None, axis: int | None = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """How many values `data` stores, zeros included, in all or along `axis`, as int64."""
def group_adagrad_update(weight: Any = None, grad: Any = None, history: Any = None, lr: float = ..., rescale_grad: float = 1.0, clip_gradient: float = -1.0, epsilon: float = 1e-05, *, out: Any = None, name: str | None = None) -> NDArray:
    """One step of `optimizer.contrib.GroupAdaGrad`. `history` has one number for each row."""
