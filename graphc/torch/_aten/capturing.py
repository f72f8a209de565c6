"""What has to be recorded differently while `torch.export` runs a model."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode


class _DataAsDetach(TorchFunctionMode):
    """Export does not see `x.data`, and would take it for a constant."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func == torch.Tensor.data.__get__:  # type: ignore[attr-defined]
            return args[0].detach()
        return func(*args, **(kwargs or {}))


@contextmanager
def capturing() -> Iterator[None]:
    with _DataAsDetach():
        yield
