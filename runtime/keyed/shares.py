"""A keyed table that is split between ranks: which rank owns a key, and regrouping snapshots by owner."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphc.runtime.keyed.index import Roster
from graphc.runtime.routines.keys import WAYS

Snapshot = tuple[Roster, np.ndarray]


def owners(keys: np.ndarray, ranks: int) -> np.ndarray:
    """The rank of each key in a vector of int64. Checkpoints are split by this, so it must not change."""
    z = np.ascontiguousarray(keys).view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ z >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93)
    return ((z >> np.uint64(32)) * np.uint64(ranks) >> np.uint64(32)).view(np.int64)


def share(snapshot: Snapshot, rank: int, ranks: int) -> Snapshot:
    """What belongs to that rank. If that is everything, the rows keep their slots."""
    roster, rows = snapshot
    own, waiting = (owners(keys, ranks) == rank for keys in (roster.keys, roster.candidates[:, 1]))
    roster = roster._replace(candidates=roster.candidates[waiting])
    if own.all():
        return roster, rows
    slots = np.arange(1, np.count_nonzero(own) + 1)
    return roster._replace(slots=slots, keys=roster.keys[own], stamps=roster.stamps[own]), rows[own]


def joined(snapshots: Sequence[Snapshot]) -> Snapshot:
    """One snapshot from those of different ranks. Where candidates crowd a line, the latest stay."""
    rosters, rows = zip(*snapshots, strict=True)
    keys, stamps, candidates = (np.concatenate([roster[k] for roster in rosters]) for k in (1, 2, 3))
    candidates = candidates[np.argsort(-candidates[:, 2], kind="stable")]
    candidates = candidates[np.argsort(candidates[:, 0] // WAYS, kind="stable")]
    lines = candidates[:, 0] // WAYS
    ways = np.arange(len(lines)) - lines.searchsorted(lines)
    candidates[:, 0] = lines * WAYS + ways
    clock, seed = max(roster.clock for roster in rosters), rosters[0].seed
    return Roster(np.arange(1, len(keys) + 1), keys, stamps, candidates[ways < WAYS], clock, seed), np.concatenate(rows)
