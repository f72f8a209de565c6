"""Devices, under MXNet's names. Every array lives in the CPU's memory, and every `cpu(i)` is the same device."""

from __future__ import annotations

from contextvars import ContextVar
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from graphc.runtime.errors import InvalidTypeError, InvalidValueError, UnsupportedError

__all__ = ["Context", "cpu", "current_context", "gpu", "num_gpus"]


@dataclass(frozen=True, repr=False)
class Context:
    """A device. Inside `with context:` it is the `current_context()`."""

    device_type: str
    device_id: int = 0

    def __post_init__(self) -> None:
        if self.device_type not in ("cpu", "gpu"):
            raise InvalidValueError(f"device_type is {self.device_type!r}; expected 'cpu' or 'gpu'")
        if not isinstance(self.device_id, Integral) or self.device_id < 0:
            raise InvalidValueError(f"device_id is {self.device_id!r}; expected a whole number from 0")

    def __repr__(self) -> str:
        return f"{self.device_type}({self.device_id})"

    def __enter__(self) -> Context:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *details: object) -> None:
        _entered.set(_entered.get()[:-1])


_entered: ContextVar[tuple[Context, ...]] = ContextVar("contexts", default=(Context("cpu"),))


def cpu(device_id: int = 0) -> Context:
    """The CPU. `GRAPHC_NUM_THREADS`, not `device_id`, says how many of its cores are used."""
    return Context("cpu", device_id)


def gpu(device_id: int = 0) -> Context:
    """A GPU, which can be named, and is refused wherever it is used."""
    return Context("gpu", device_id)


def num_gpus() -> int:
    """The number of GPUs that graphc can use, which is 0."""
    return 0


def current_context() -> Context:
    """The context of the innermost `with context:` block, or `cpu(0)`."""
    return _entered.get()[-1]


def _check(ctx: Any) -> None:
    """Refuse a `ctx=` argument that does not mean the CPU. None means the current context."""
    if ctx is None:
        ctx = current_context()
    if not isinstance(ctx, Context):
        raise InvalidTypeError(f"ctx is {ctx!r}; expected a context such as graphc.cpu()")
    if ctx.device_type != "cpu":
        raise UnsupportedError(f"ctx is {ctx}, and graphc generates code for the CPU only. Use graphc.cpu().")
