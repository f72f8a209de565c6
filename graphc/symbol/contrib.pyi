# Generated from the operators' records by `python -m tools.generate`. Do not edit.
# ruff: noqa
# fmt: off
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from numpy.typing import DTypeLike

from graphc._arithmetic import Arithmetic
from graphc.symbol._symbol import Symbol

__all__ = ['SparseEmbedding', 'getnnz']

def SparseEmbedding(data: Any = None, weight: Any = None, input_dim: int | None = None, output_dim: int | None = None, dtype: DTypeLike | None = None, sparse_grad: bool | None = None, mode: Literal['raise', 'clip', 'wrap'] = 'raise', *, name: str | None = None, attr: Mapping[str, str] | None = None) -> Symbol:
    """`Embedding`, whose weight is row-sparse if the operator makes it."""
def getnnz(data: Any = None, axis: int | None = None, *, name: str | None = None, attr: Mapping[str, str] | None = None) -> Symbol:
    """How many values `data` stores, zeros included, in all or along `axis`, as int64."""
