"""graphc: a graph compiler for sparse models."""

import sys as _sys
from typing import TYPE_CHECKING

if _sys.platform in ("win32", "cygwin"):  # before the imports, which would fail with no word of the cause
    raise ImportError("graphc does not run on Windows itself: install it in WSL, the Windows Subsystem for Linux.")

from graphc.runtime.process import collector as _collector

with _collector.paused():
    from graphc import (
        _pickles,
        autograd,
        base,
        callback,
        context,
        executor,
        gluon,
        initializer,
        io,
        kvstore,
        lr_scheduler,
        metric,
        model,
        module,
        ndarray,
        np,
        npx,
        onnx,
        optimizer,
        random,
        symbol,
        test_utils,
    )
    from graphc import initializer as init
    from graphc import kvstore as kv
    from graphc import module as mod
    from graphc import ndarray as nd
    from graphc import symbol as sym
    from graphc._calling import absent
    from graphc._retrieval.index import Index
    from graphc._running.policies import FallbackError, FallbackWarning, fallback
    from graphc._version import __version__
    from graphc.base import MXNetError
    from graphc.context import Context, cpu, current_context, gpu
    from graphc.executor._function import value_and_grad
    from graphc.optimizer._clipping import clip_global_norm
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
    from graphc.symbol._scope import AttrScope

__all__ = [
    "AttrScope",
    "Context",
    "FallbackError",
    "FallbackWarning",
    "FormatError",
    "GraphcError",
    "IdError",
    "Index",
    "InvalidTypeError",
    "InvalidValueError",
    "MXNetError",
    "OutOfMemoryError",
    "ShapeError",
    "UnsupportedError",
    "__version__",
    "autograd",
    "base",
    "callback",
    "clip_global_norm",
    "context",
    "cpu",
    "current_context",
    "executor",
    "fallback",
    "gluon",
    "gpu",
    "init",
    "initializer",
    "io",
    "kv",
    "kvstore",
    "lr_scheduler",
    "metric",
    "mod",
    "model",
    "module",
    "nd",
    "ndarray",
    "np",
    "npx",
    "onnx",
    "optimizer",
    "random",
    "sym",
    "symbol",
    "test_utils",
    "value_and_grad",
]

_pickles.publish(_sys.modules[__name__])
_pickles.restore_moved_modules()
_sys.meta_path.append(absent.Finder)

if not TYPE_CHECKING:  # a type checker would take any misspelt name for one of these

    def __getattr__(name: str) -> object:
        absent.refuse_module(name)
        raise AttributeError(f"module 'graphc' has no attribute {name!r}")
