"""graphc: a graph compiler for sparse models."""

from typing import TYPE_CHECKING

from graphc import (
    base,
    callback,
    context,
    executor,
    initializer,
    io,
    lr_scheduler,
    metric,
    model,
    module,
    ndarray,
    optimizer,
    random,
    symbol,
)
from graphc import initializer as init
from graphc import module as mod
from graphc import ndarray as nd
from graphc import symbol as sym
from graphc._clipping import clip_global_norm
from graphc._fallback import FallbackError, FallbackWarning, fallback
from graphc._function import value_and_grad
from graphc._version import __version__
from graphc.context import Context, cpu, current_context, gpu
from graphc.runtime.errors import (
    FormatError,
    GraphcError,
    IdError,
    InvalidTypeError,
    InvalidValueError,
    OutOfMemoryError,
    ShapeError,
    UnsupportedError,
)

__all__ = [
    "Context",
    "FallbackError",
    "FallbackWarning",
    "FormatError",
    "GraphcError",
    "IdError",
    "InvalidTypeError",
    "InvalidValueError",
    "OutOfMemoryError",
    "ShapeError",
    "UnsupportedError",
    "__version__",
    "base",
    "callback",
    "clip_global_norm",
    "context",
    "cpu",
    "current_context",
    "executor",
    "fallback",
    "gpu",
    "init",
    "initializer",
    "io",
    "lr_scheduler",
    "metric",
    "mod",
    "model",
    "module",
    "nd",
    "ndarray",
    "optimizer",
    "random",
    "sym",
    "symbol",
    "value_and_grad",
]

_INSTEAD = {
    "autograd": "Write the loss as a function and use graphc.value_and_grad(f).",
    "gluon": "Write the model with graphc.sym, or as a function for graphc.value_and_grad(f).",
    "kvstore": "To train in several processes, pass comm= to simple_bind or Module.",
}

if not TYPE_CHECKING:  # a type checker would take any misspelt name for one of these

    def __getattr__(name: str) -> object:
        if advice := _INSTEAD.get("kvstore" if name == "kv" else name):
            raise UnsupportedError(f"graphc has no {name}. {advice}")
        raise AttributeError(f"module 'graphc' has no attribute {name!r}")
