# Generated from the operators' records by `python -m tools.generate`. Do not edit.
# ruff: noqa
# fmt: off
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from numpy.typing import DTypeLike

from graphc._calling.arithmetic import Arithmetic
from graphc.symbol._symbol import Symbol

__all__ = ['SparseEmbedding', 'arange_like', 'getnnz', 'group_adagrad_update', 'isfinite', 'isnan', 'foreach']

def SparseEmbedding(data: Any = None, weight: Any = None, input_dim: int | None = None, output_dim: int | None = None, dtype: DTypeLike | None = None, sparse_grad: bool | None = None, mode: Literal['raise', 'clip', 'wrap'] = 'raise', padding_id: int | None = None, *, name: str | None = None, attr: Mapping[str, str] | None = None) -> Symbol:
    """`Embedding`, whose weight is row-sparse if the operator makes it."""
def arange_like(data: Any = None, start: float = 0, step: float = 1, repeat: int = 1, axis: int | None = None, *, name: str | None = None, attr: Mapping[str, str] | None = None) -> Symbol:
    """Numbers from `start`, `step` apart, each `repeat` times, in the dtype and shape of `data`, or along one axis."""
def getnnz(data: Any = None, axis: int | None = None, *, name: str | None = None, attr: Mapping[str, str] | None = None) -> Symbol:
    """How many values `data` stores, zeros included, in all or along `axis`, as int64."""
def group_adagrad_update(weight: Any = None, grad: Any = None, history: Any = None, lr: float = ..., rescale_grad: float = 1.0, clip_gradient: float = -1.0, epsilon: float = 1e-05, *, name: str | None = None, attr: Mapping[str, str] | None = None) -> Symbol:
    """One step of `optimizer.contrib.GroupAdaGrad`. `history` has one number for each row."""
def isfinite(data: Any = None, *, name: str | None = None, attr: Mapping[str, str] | None = None) -> Symbol:
    """1 where x is neither NaN nor infinite, and 0 elsewhere."""
def isnan(data: Any = None, *, name: str | None = None, attr: Mapping[str, str] | None = None) -> Symbol:
    """1 where x is NaN, and 0 elsewhere."""
from graphc.symbol._looping import foreach  # noqa: E402
