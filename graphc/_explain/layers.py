"""Lays a graph out in layers, from its inputs at the top to its outputs at the bottom."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from statistics import fmean
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    import networkx as nx

_GAP = 18
_LEAST_ROOM = 760
_SWEEPS = 6


class Arrangement(NamedTuple):
    """Each node's layer and centre. An edge that skips layers passes each at `lanes[source, layer]`."""

    layer: dict[int, int]
    x: dict[int, float]
    lanes: dict[tuple[int, int], float]
    width: float


def _layers(graph: nx.DiGraph) -> dict[int, int]:
    """Every node as low as it can be, so that a weight sits just above its use."""
    import networkx as nx  # noqa: PLC0415 - slow to import

    generations = list(nx.topological_generations(graph.reverse(copy=False)))
    return {node: len(generations) - 1 - k for k, nodes in enumerate(generations) for node in nodes}


def _spread(wishes: Sequence[float], widths: Sequence[float], room: float) -> list[float]:
    """The centres nearest to the wishes that keep their order, do not overlap, and lie between 0 and `room`."""
    from scipy.optimize import isotonic_regression  # noqa: PLC0415 - slow to import

    sizes = np.array(widths, float) + _GAP
    packed = np.cumsum(sizes) - sizes / 2
    shifts = np.clip(isotonic_regression(np.array(wishes) - packed).x, 0, room - sizes.sum())
    return list(map(float, shifts + packed))


def lay_out(graph: nx.DiGraph, widths: Mapping[int, float]) -> Arrangement:
    layer = _layers(graph)
    import networkx as nx  # noqa: PLC0415 - slow to import

    short = nx.DiGraph()  # the long edges from one node share a lane, which is a chain of points
    rows: list[list[Hashable]] = [[] for _ in range(max(layer.values()) + 1)]
    for node in graph:
        stops = [
            node,
            *((node, k) for k in range(layer[node] + 1, max(map(layer.__getitem__, graph[node]), default=0))),
        ]
        nx.add_path(short, stops)
        short.add_edges_from((stops[layer[user] - layer[node] - 1], user) for user in graph[node])
        for k, stop in enumerate(stops, layer[node]):
            rows[k].append(stop)
    width = {stop: widths[stop] if isinstance(stop, int) else 0 for stop in short}
    # Without a limit, a deep graph would drift a little to one side with each layer.
    room = max(_LEAST_ROOM, *(sum(width[stop] + _GAP for stop in row) for row in rows))
    x: dict[Hashable, float] = {}

    def place(row: list[Hashable], wishes: Mapping[Hashable, float]) -> None:
        row.sort(key=wishes.__getitem__)
        x.update(zip(row, _spread([wishes[stop] for stop in row], [width[stop] for stop in row], room), strict=True))

    for row in rows:
        place(row, dict.fromkeys(row, room / 2))
    for order, neighbours in [(rows[::-1], short.succ), (rows, short.pred)] * _SWEEPS + [(rows[::-1], short.succ)]:
        for row in order:
            place(row, {s: fmean([x[n] for n in neighbours[s] or nx.all_neighbors(short, s)] or [x[s]]) for s in row})
    left = min(x[stop] - width[stop] / 2 for stop in x)
    return Arrangement(
        layer,
        {node: x[node] - left for node in graph},
        {stop: at - left for stop, at in x.items() if isinstance(stop, tuple)},
        max(x[stop] + width[stop] / 2 for stop in x) - left,
    )
