"""What has to be recorded differently while `torch.export` runs a model."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch.fx.experimental import proxy_tensor
from torch.overrides import TorchFunctionMode


class _DataAsDetach(TorchFunctionMode):
    """Export does not see `x.data`, and would take it for a constant."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func == torch.Tensor.data.__get__:  # type: ignore[attr-defined]
            return args[0].detach()
        return func(*args, **(kwargs or {}))


@contextmanager
def capturing() -> Iterator[None]:
    described = proxy_tensor.extract_val

    def without_csr(value: Any, *args: Any, **kwargs: Any) -> Any:
        """Export would ask a CSR constant for its strides. It leaves a COO constant undescribed."""
        is_constant = type(value) is torch.Tensor and value.layout is torch.sparse_csr
        return None if is_constant else described(value, *args, **kwargs)

    with _DataAsDetach(), mock.patch.object(proxy_tensor, "extract_val", without_csr):
        yield
