"""Which axes of a captured batch may have any length in an exported file."""

from __future__ import annotations

from collections.abc import Callable, Sequence

_TRIED = (*range(2, 130), *(2**k + odd for k in range(8, 21) for odd in (0, 1)))


def free_axes(
    shapes: Sequence[Sequence[int]], symbols: Sequence[str | None], guard: Callable[[Sequence[int]], bool]
) -> list[tuple[int, ...]]:
    """For each tensor, the axes on whose length the model's code does not depend.

    `symbols` and the argument of `guard` have an item for each axis of each tensor. Equal symbols change together.
    """
    sizes = [n for shape in shapes for n in shape]

    def is_free(symbol: str) -> bool:
        return all(
            guard([new if own == symbol else n for own, n in zip(symbols, sizes, strict=True)]) for new in _TRIED
        )

    free, each = {symbol for symbol in set(symbols) if symbol and is_free(symbol)}, iter(symbols)
    return [tuple(axis for axis in range(len(shape)) if next(each) in free) for shape in shapes]
