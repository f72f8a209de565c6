"""Axes that are bound as `None`, and so may change from call to call."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from graphc.passes.model.inputs import Spec
from graphc.runtime.errors import ShapeError
from graphc.symbol._inference import parse_shape

Shapes = Mapping[str, tuple[int | None, ...]]

_BATCH = 32
# The length that a program is tuned for, and another that shows what follows it. Short ones are for a graph with a
# limit, such as a small table of positions.
_TRIAL_LENGTHS = ((16, 18), (2, 4), (2, 1))


def parse_free_shape(name: str, shape: Any) -> tuple[int | None, ...]:
    if not isinstance(shape, tuple | list) or not any(n is None for n in shape):
        return parse_shape(name, shape)
    sizes = parse_shape(name, tuple(1 if n is None else n for n in shape))
    return tuple(None if given is None else n for given, n in zip(shape, sizes, strict=True))


def specs_with_free_axes(shapes: Shapes, infer: Callable[[Any], dict[str, Spec]]) -> dict[str, Spec]:
    """Each variable's spec, whose `free` axes are those that are None or whose inferred length follows one that is."""
    batch = next((shape[0] for shape in shapes.values() if shape[0] is not None), _BATCH)

    def at(length: int) -> dict[str, Spec]:
        fill = (batch, *[length] * max(map(len, shapes.values()), default=0))
        return infer({name: tuple(fill[k] if n is None else n for k, n in enumerate(s)) for name, s in shapes.items()})

    if not (names := [name for name, shape in shapes.items() if None in shape[1:]]):
        return at(0)
    errors = []
    for lengths in _TRIAL_LENGTHS:
        try:
            specs, others = map(at, lengths)
        except ShapeError as error:
            errors.append(error)
            continue
        return {name: _freed(name, spec, others[name]) for name, spec in specs.items()}
    errors[0].message += f" (An axis of {names[0]!r} is None, so the graph was tried with several lengths for it.)"
    raise errors[0]


def _freed(name: str, spec: Spec, other: Spec) -> Spec:
    free = tuple(k for k, (m, n) in enumerate(zip(spec.shape, other.shape, strict=True)) if m != n)
    if any(free) and spec.layout != "dense":
        raise ShapeError(f"{name!r} ({spec.location}) is sparse, so only its first axis may be None")
    return spec._replace(free=free)
