"""The sparse array classes. Generated code trusts their indices, so users get copies of their parts."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse

from graphc._calling.keyword_checks import checked_keywords
from graphc.ndarray import _layouts, _parts
from graphc.ndarray._array import NDArray
from graphc.ndarray._convert import CLASS_OF_STYPE, wrap


class BaseSparseNDArray(NDArray):
    """What `RowSparseNDArray` and `CSRNDArray` share. Their indices are always sorted and unique."""

    @property
    def data(self) -> NDArray:
        """A copy of the stored rows or values."""
        return wrap(_layouts.dense_store(_layouts.stored_values(self._store)))

    def asnumpy(self) -> np.ndarray:
        return _layouts.to_numpy(self._store)

    def asscipy(self) -> Any:
        """A copy as a `scipy.sparse.csr_matrix`. The array has to have two axes."""
        store = self._store if self.stype == "csr" else _layouts.in_stype(self._store, "csr")
        return scipy.sparse.csr_matrix(store.read(), shape=store.shape, copy=True)

    @checked_keywords
    def check_format(self, full_check: bool = True) -> None:
        """Raise an error unless the indices are in range, sorted and unique. The check is always the full one."""
        _parts.check_format(self._store)


class RowSparseNDArray(BaseSparseNDArray):
    """An array that stores some of its rows: `data[k]` is row `indices[k]`, and the others are zero."""

    @property
    def indices(self) -> NDArray:
        """A copy of the numbers of the stored rows, as int64."""
        return wrap(_layouts.dense_store(_layouts.stored_indices(self._store)))

    def retain(self, indices: Any, **keywords: Any) -> Any:
        """The operator `sparse.retain`: only the rows that `indices` names."""
        return self._run("retain", self, indices, **keywords)

    def __repr__(self) -> str:
        values, rows = self._store.stored_rows()
        return _listing(indices=rows, data=values) + self._label()


class CSRNDArray(BaseSparseNDArray):
    """A matrix whose row `i` holds `data[k]` at column `indices[k]`, for each k in `indptr[i]:indptr[i + 1]`."""

    @property
    def indices(self) -> NDArray:
        """A copy of the column of each stored value, as int64."""
        return wrap(_layouts.dense_store(self._store.read()[1]))

    @property
    def indptr(self) -> NDArray:
        """A copy of where each row starts in `data` and `indices`, and where the last one ends, as int64."""
        return wrap(_layouts.dense_store(self._store.read()[2]))

    def __repr__(self) -> str:
        values, columns, starts = self._store.read()
        return _listing(indptr=starts, indices=columns, data=values) + self._label()


def _listing(**parts: np.ndarray) -> str:
    return "\n" + "".join(f"{name:8}{np.array2string(part, prefix=' ' * 8)}\n" for name, part in parts.items())


CLASS_OF_STYPE.update(row_sparse=RowSparseNDArray, csr=CSRNDArray)
