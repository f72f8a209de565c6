"""Filters in the frequency domain, from `rfft` to `irfft`, captured as products of real tensors.

graphc has no complex numbers. A transform is a product with a matrix of cosines and one of sines, which suits the
short axes of histories.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_ON_EACH_PART = {"transpose", "permute", "contiguous", "reshape", "view", "unsqueeze", "clone", "detach"}
_OF_THE_SHAPE = {"shape", "size", "dim", "ndim", "device"}
_POWERS = {None: 0, "backward": 0, "ortho": 0.5, "forward": 1}  # of the length, by which a forward transform divides


class _Complex:
    """Stands for a complex tensor."""

    def __init__(self, real: Tensor, imag: Tensor) -> None:
        self.real, self.imag = real, imag

    def __getattr__(self, name: str) -> Any:
        if name in _OF_THE_SHAPE:
            return getattr(self.real, name)
        if name in _ON_EACH_PART:
            return lambda *args, **kwargs: _Complex(
                *(getattr(part, name)(*args, **kwargs) for part in (self.real, self.imag))
            )
        raise AttributeError(f"graphc has no {name} for complex tensors")

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """PyTorch's functions then take one as an argument, and hand it to `Spectra`."""
        return NotImplemented

    def __getitem__(self, key: Any) -> _Complex:
        return _Complex(self.real[key], self.imag[key])

    def __setitem__(self, key: Any, value: Any) -> None:
        self.real[key], self.imag[key] = _parts(value)

    def __add__(self, other: Any) -> _Complex:
        real, imag = _parts(other)
        return _Complex(self.real + real, self.imag + imag)

    def __mul__(self, other: Any) -> _Complex:
        real, imag = _parts(other)
        return _Complex(self.real * real - self.imag * imag, self.real * imag + self.imag * real)

    def __iadd__(self, other: Any) -> _Complex:
        self[...] = self + other
        return self

    def __imul__(self, other: Any) -> _Complex:
        self[...] = self * other
        return self

    __radd__, __rmul__ = __add__, __mul__

    def conj(self) -> _Complex:
        return _Complex(self.real, -self.imag)

    def abs(self) -> Tensor:
        return _view_as_real(self).norm(dim=-1)


def _parts(x: Any) -> tuple[Any, Any]:
    return (x, torch.zeros_like(x)) if isinstance(x, Tensor) else (x.real, x.imag)


def _view_as_real(x: _Complex) -> Tensor:
    return torch.stack([x.real, x.imag], -1)


def _angles(n: int, steps: int, frequencies: int) -> Tensor:
    return (torch.arange(steps)[:, None] * torch.arange(frequencies) % n).double() * (2 * math.pi / n)


def _along(x: Tensor, dim: int, matrix: Tensor) -> Tensor:
    return (x.movedim(dim, -1)[..., : len(matrix)] @ matrix.to(x.dtype)).movedim(-1, dim)


def _rfft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> _Complex:
    x = input if input.is_floating_point() else input.to(torch.get_default_dtype())
    n = int(x.shape[dim] if n is None else n)
    angles, scale = _angles(n, min(n, int(x.shape[dim])), n // 2 + 1), n ** -_POWERS[norm]
    return _Complex(_along(x, dim, angles.cos() * scale), _along(x, dim, angles.sin() * -scale))


def _irfft(input: Any, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    (real, imag), given = _parts(input), int(input.shape[dim])
    n = 2 * (given - 1) if n is None else int(n)
    angles = _angles(n, n, count := min(given, n // 2 + 1))
    is_mirrored = torch.arange(count) * 2 % n != 0  # the others stand only for themselves
    scale = (1 + is_mirrored.double()) * n ** (_POWERS[norm] - 1)
    return _along(real, dim, (angles.cos() * scale).T) - _along(imag, dim, (angles.sin() * scale).T)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "fft_rfft": _rfft,
    "fft_irfft": _irfft,
    "complex": _Complex,
    "view_as_complex": lambda x: _Complex(x[..., 0], x[..., 1]),
}
_OF_COMPLEX: dict[str, Callable[..., Any]] = {
    "view_as_real": _view_as_real,
    "conj": _Complex.conj,
    "abs": _Complex.abs,
    "real": lambda x: x.real,
    "imag": lambda x: x.imag,
    "add": lambda a, b: _Complex(*_parts(a)) + b,
    "mul": lambda a, b: _Complex(*_parts(a)) * b,
}


class Spectra(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(function, "__name__", "")
        if name in _FUNCTIONS:
            function = _FUNCTIONS[name]
        elif _Complex in types:
            if name not in _OF_COMPLEX:
                raise TypeError(f"graphc has no {name} for complex tensors")
            function = _OF_COMPLEX[name]
        return function(*args, **(kwargs or {}))
