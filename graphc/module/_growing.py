"""Loading a table that was saved with fewer rows than it has now."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from graphc.runtime.memory.store import Store


def grown(saved: Store, target: Store, initialize: Callable[[Store], None] = lambda store: None) -> Store:
    """`saved`, with new rows up to the height of `target`. One that differs in any other way is left as it is."""
    alike = (saved.shape[1:], saved.stype) == (target.shape[1:], target.stype) and saved.stype != "csr"
    if not alike or not saved.shape or saved.shape >= target.shape:
        return saved
    height, fresh = saved.shape[0], Store.zeros(target.layout, target.shape, saved.dtype)
    initialize(fresh)
    if fresh.layout == "dense":
        fresh.write()[0][:height] = saved.read()[0]
    elif fresh.is_full() and saved.is_full():
        fresh.write()[0][:height] = saved.stored_rows()[0]
    else:
        (old, old_rows), (new, rows) = saved.stored_rows(), fresh.stored_rows()
        first = rows.searchsorted(height)
        fresh.set_rows(np.concatenate([old, new[first:]]), np.concatenate([old_rows, rows[first:]]))
    return fresh
