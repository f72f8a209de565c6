"""What has to be recorded differently while `torch.export` runs a model."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch.fx.experimental import proxy_tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

_MAKERS = ["arange", "zeros", "ones", "empty", "full", "eye", "rand", "randn", "randint", "randperm", "linspace"]
_METHODS = [
    "new_zeros",
    "new_ones",
    "new_empty",
    "new_full",
    "expand",
    "view",
    "reshape",
    "repeat",
    "tile",
    "narrow",
    "split",
    "topk",
    "one_hot",
    "pad",
]


def _with_known_ones(x: torch.Tensor, named: Any) -> torch.Tensor:
    """Export would take it for granted that a length which the step finds is not 1. Asking makes it a condition."""
    if x.dim():
        for k in range(x.dim()) if named is None else tree_leaves(named):
            if isinstance(x.shape[k], torch.SymInt) and x.shape[k] == 1:
                x = x.select(k, 0).unsqueeze(k)
    return x


class _Respelling(TorchFunctionMode):
    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        if func == torch.Tensor.data.__get__:  # type: ignore[attr-defined]  # export would take it for a constant
            return args[0].detach()
        if name in ("squeeze", "squeeze_"):
            x, *named = args or [kwargs.pop("input")]
            args = _with_known_ones(x, named or kwargs.get("dim", kwargs.get("axis"))), *named
        elif name == "equal":
            return args[0].shape == args[1].shape and bool((args[0] == args[1]).all())
        elif name == "allclose":
            return bool(torch.isclose(*args, **kwargs).all())
        return func(*args, **kwargs)


class FixingIntegers(TorchFunctionMode):
    """Makes a constant of each whole number that is read from a tensor, and so a condition of the capture."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in _MAKERS or name in _METHODS:
            first = int(name in _METHODS)
            sizes, kwargs = tree_map(lambda x: int(x) if _is_integer(x) and not x.dim() else x, (args[first:], kwargs))
            args = (*args[:first], *sizes)
        result = func(*args, **(kwargs or {}))
        return tree_map(int, result) if name in ("item", "tolist") and _is_integer(args[0]) else result


def _is_integer(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and not x.is_floating_point() and x.dtype != torch.bool


@contextmanager
def capturing() -> Iterator[None]:
    described = proxy_tensor.extract_val

    def without_csr(value: Any, *args: Any, **kwargs: Any) -> Any:
        """Export would ask a CSR constant for its strides. It leaves a COO constant undescribed."""
        is_constant = type(value) is torch.Tensor and value.layout is torch.sparse_csr
        return None if is_constant else described(value, *args, **kwargs)

    with (
        _Respelling(),
        mock.patch.object(proxy_tensor, "extract_val", without_csr),
        # A second description of each tensor, which nothing reads, and whose strides take long to reason about.
        mock.patch.object(proxy_tensor, "_extract_tensor_metadata", lambda *_: None),
    ):
        yield
