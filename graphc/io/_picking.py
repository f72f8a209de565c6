"""The rows of shuffled batches. `batches` is a matrix that holds the row numbers of one batch in each of its rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from graphc.io._ahead import worked_ahead
from graphc.io._rows import picked, sliced
from graphc.runtime.memory.store import Store
from graphc.runtime.process import settings

GROUP_BYTES = 4 << 20


def picked_singly(stores: Sequence[Store], batches: np.ndarray) -> Iterator[list[Store]]:
    return ([picked(store, rows) for store in stores] for rows in batches)


def picked_in_groups(stores: Sequence[Store], batches: np.ndarray) -> Iterator[list[Store]]:
    """Slices of several batches that were picked together, while the group before them was in use.

    The stores may be the user's own. Once one of them changes, what was picked ahead is dropped.
    """
    done, size = 0, batches.shape[1]
    if len(batches) and not any(map(_may_change_unseen, stores)):
        versions = _versions(stores)
        batch_bytes = sum(buffer.nbytes for store in stores for buffer in store.read()) * size // stores[0].shape[0]
        count = max(GROUP_BYTES // max(batch_bytes, 1), 1)
        groups = (batches[first : first + count].ravel() for first in range(0, len(batches), count))

        def pick(rows: np.ndarray) -> list[Store]:
            return [picked(store, rows) for store in stores]

        for rows, ready in worked_ahead(pick, groups, min(settings.threads(), 2), len, 2 * count * size):
            group = ready
            for start in range(0, len(rows), size):
                if _versions(stores) != versions:
                    yield from picked_singly(stores, batches[done:])
                    return
                group = group or pick(rows)
                yield [sliced(store, start, start + size) for store in group]
                done += 1
    yield from picked_singly(stores, batches[done:])


def _may_change_unseen(store: Store) -> bool:
    """Whether another library holds its memory, or an optimizer updates it."""
    return bool(store.owner.exports) or store.owner.deferred is not None


def _versions(stores: Sequence[Store]) -> list[tuple[int, int]]:
    return [(store.stamp, store.owner.writes) for store in stores]
