"""Tensors as stores, and stores as tensors."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np
import torch

from graphc.ndarray._convert import wrap
from graphc.runtime.errors import InvalidTypeError, UnsupportedError
from graphc.runtime.memory.buffers import allocate
from graphc.runtime.memory.store import Store
from graphc.torch._aten import DTYPES

_arrays: weakref.WeakValueDictionary[tuple[Any, ...], np.ndarray] = weakref.WeakValueDictionary()
_SPARSE = (torch.sparse_coo, torch.sparse_csr)


def require_supported(tensor: Any, name: str) -> None:
    if not isinstance(tensor, torch.Tensor):
        raise InvalidTypeError(f"{name} is a NumPy array; make it a tensor, with torch.from_numpy")
    if not tensor.is_cpu:
        raise UnsupportedError(f"{name} is on the device {tensor.device}, and graphc runs on the CPU. Use .cpu().")
    if tensor.dtype not in DTYPES:
        advice = "Use .float()" if tensor.is_floating_point() or tensor.is_complex() else "Use .long()"
        raise UnsupportedError(f"{name} is {tensor.dtype}, in which graphc does not compute. {advice}.")
    is_matrix = tensor.layout in _SPARSE and tensor.dim() == 2 and not tensor.dense_dim()
    if tensor.is_nested or not (tensor.layout is torch.strided or is_matrix):
        raise UnsupportedError(f"{name} is neither a dense tensor nor a sparse COO or CSR matrix")
    if is_matrix and tensor.requires_grad:
        raise UnsupportedError(f"{name} is a sparse tensor that requires a gradient; sparse tensors can only be read")


def shared(tensor: torch.Tensor) -> Store:
    """A store over the memory of a contiguous tensor. All such stores count as one user of that memory."""
    key = tensor.untyped_storage()._cdata, tensor.data_ptr(), tensor.shape, tensor.dtype
    if (values := _arrays.get(key)) is None:
        values = _arrays[key] = tensor.detach().numpy()
    return Store("dense", values.shape, [values])


def copied(tensor: torch.Tensor) -> Store:
    """A store with the values of any tensor. A sparse one becomes csr."""
    if tensor.layout is torch.strided:
        return shared(tensor.detach().clone(memory_format=torch.contiguous_format))
    with torch.sparse.check_sparse_tensor_invariants():  # generated code trusts the indices
        if tensor.layout is torch.sparse_csr:
            parts = tensor.crow_indices(), tensor.col_indices(), tensor.values()
            tensor = torch.sparse_csr_tensor(*parts, tensor.shape).to_sparse_coo()
        entries = torch.sparse_coo_tensor(tensor._indices().long(), tensor._values(), tensor.shape).coalesce()
    rows, columns = entries._indices().numpy()
    indptr = np.searchsorted(rows, np.arange(tensor.shape[0] + 1))
    return Store("csr", tensor.shape, [entries._values().numpy().copy(), columns.copy(), indptr], len(rows))


def zeros_like(tensor: torch.Tensor) -> torch.Tensor:
    """In graphc's memory, which has huge pages and keeps a weight's states out of each other's way in the caches."""
    return torch.from_numpy(allocate(tensor.shape, DTYPES[tensor.dtype]))


def as_tensor(store: Store) -> torch.Tensor:
    """A dense store's own memory, or the dense form of a sparse one."""
    return torch.from_numpy(store.buffers[0] if store.layout == "dense" else wrap(store).asnumpy())


def span(tensor: torch.Tensor) -> tuple[int, int]:
    """The addresses of a dense tensor's first byte, and of the one after its last."""
    last = sum((n - 1) * stride for n, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size() * bool(tensor.numel())
