"""Sparse arrays, their constructors, and the operators under the names that MXNet gives them here."""

from graphc.ndarray import _operators
from graphc.ndarray._keyed import KeyedNDArray
from graphc.ndarray._operators import *  # noqa: F403
from graphc.ndarray._sparse_arrays import BaseSparseNDArray, CSRNDArray, RowSparseNDArray
from graphc.ndarray._sparse_creation import array, csr_matrix, empty, row_sparse_array, zeros

__all__ = [
    "BaseSparseNDArray",
    "CSRNDArray",
    "KeyedNDArray",
    "RowSparseNDArray",
    "array",
    "csr_matrix",
    "empty",
    "row_sparse_array",
    "zeros",
]
__all__ += _operators.__all__
