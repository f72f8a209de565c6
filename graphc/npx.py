"""The operators of neural networks, under their names in MXNet's NumPy mode. They take arrays or symbols."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from graphc import ndarray as nd
from graphc import symbol as sym
from graphc.context import cpu
from graphc.ndarray import waitall

__all__ = [
    "activation", "batch_dot", "batch_flatten", "batch_norm", "cpu", "dropout", "embedding", "erf", "fully_connected",
    "layer_norm", "leaky_relu", "log_softmax", "one_hot", "pick", "relu", "reset_np", "reshape_like", "set_np",
    "sigmoid", "smooth_l1", "softmax", "stop_gradient", "waitall",
]  # fmt: skip


def _operator(name: str, *positional: str, **defaults: Any) -> Callable[..., Any]:
    """`positional` names the arguments, where their order differs from the operator's or they have other defaults."""

    def function(*args: Any, **keywords: Any) -> Any:
        front = sym if any(isinstance(x, sym.Symbol) for x in (*args, *keywords.values())) else nd
        named = dict(zip(positional, args, strict=False))
        others = {key: value for key, value in defaults.items() if key not in named} | keywords
        return getattr(front, name)(*args[len(named) :], **named, **others)

    function.__doc__ = f"The operator `{name}`."
    return function


activation = _operator("Activation", "data", "act_type", act_type="relu")
pick = _operator("pick", "data", "index", "axis", "mode", "keepdims")
batch_dot, batch_flatten = _operator("batch_dot"), _operator("flatten")
batch_norm, dropout, embedding = _operator("BatchNorm"), _operator("Dropout"), _operator("Embedding")
erf, layer_norm, leaky_relu = _operator("erf"), _operator("LayerNorm"), _operator("LeakyReLU")
log_softmax, one_hot = _operator("log_softmax"), _operator("one_hot")
relu, reshape_like, sigmoid = _operator("relu"), _operator("reshape_like"), _operator("sigmoid")
smooth_l1, softmax, stop_gradient = _operator("smooth_l1"), _operator("softmax"), _operator("stop_gradient")
_fully_connected = _operator("FullyConnected")


def fully_connected(
    x: Any, weight: Any, bias: Any = None, num_hidden: int | None = None, no_bias: bool = False, flatten: bool = True
) -> Any:
    """The operator `FullyConnected`, with a bias if one is given and `no_bias` is not set."""
    bias = None if no_bias else bias
    return _fully_connected(
        x, weight, bias, weight.shape[0] if num_hidden is None else num_hidden, bias is None, flatten
    )


def set_np(shape: bool = True, array: bool = True, dtype: bool = False) -> None:
    """There is one kind of array, for `np` and `nd` alike, so this changes nothing."""


def reset_np() -> None:
    """Like `set_np`, it changes nothing."""
