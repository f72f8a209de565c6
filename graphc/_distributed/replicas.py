"""Ranks that each hold all the parameters and find their own gradients, as those of a `Trainer` do."""

from __future__ import annotations

import functools
import operator
import zlib
from collections.abc import Hashable, Mapping, Sequence
from typing import TypeVar

import numpy as np

from graphc._distributed.team import Team, pieces, tag
from graphc.ndarray._convert import wrap
from graphc.ndarray._layouts import stored_values
from graphc.runtime.memory.store import Store

K = TypeVar("K", bound=Hashable)


def checksum(store: Store) -> int:
    return zlib.crc32(np.ascontiguousarray(stored_values(store)).reshape(-1).view(np.uint8).data)


def summed(team: Team, grads: Mapping[K, Store]) -> dict[K, Store]:
    """Each gradient's sum over the ranks, in a new store. Of a sparse one, only what it stores travels."""
    sparse = {key: wrap(store) for key, store in grads.items() if store.layout != "dense"}
    dense = {key: store.read()[0] for key, store in grads.items() if key not in sparse}
    everyones = team.gather("sparse gradients", sparse) if sparse else []
    sums = {key: functools.reduce(operator.add, [of_rank[key] for of_rank in everyones])._store for key in sparse}
    for dtype in sorted({values.dtype.name for values in dense.values()}):
        keys = [key for key, values in dense.items() if values.dtype == dtype]
        sums |= zip(keys, _added_up(team, [dense[key] for key in keys]), strict=True)
    return sums


def _added_up(team: Team, arrays: Sequence[np.ndarray]) -> list[Store]:
    """By one allreduce."""
    packed = np.concatenate([values.reshape(-1) for values in arrays])
    team.meet(tag(f"dense gradients {packed.nbytes}"))
    for piece in pieces(packed):
        team.comm.Allreduce(team.mpi.IN_PLACE, piece)
    parts = np.split(packed, np.cumsum([values.size for values in arrays[:-1]], dtype=int))
    return [Store("dense", x.shape, [part.reshape(x.shape)]) for x, part in zip(arrays, parts, strict=True)]
