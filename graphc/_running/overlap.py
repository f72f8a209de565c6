"""Finds stores that share memory. Generated code assumes that what it writes is reached by one name only."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from graphc.runtime.memory.buffers import address
from graphc.runtime.memory.store import Store


def overlapping(stores: Mapping[str, Store]) -> Iterator[tuple[str, str]]:
    """Every pair of names whose stores share memory, or are one store."""
    spans = sorted((address(s.buffers[0]), s.buffers[0].nbytes, name) for name, s in stores.items())
    reaching: list[tuple[int, str]] = []
    for start, nbytes, name in spans:
        reaching = [(end, other) for end, other in reaching if end > start or stores[other] is stores[name]]
        yield from ((other, name) for _, other in reaching if nbytes or stores[other] is stores[name])
        reaching.append((start + nbytes, name))
