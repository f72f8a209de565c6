"""What a checkpoint holds when it has only the changes since an earlier one.

It holds each table in part. A keyed table knows which of its rows have changed, and so does a plain one that only lazy
updates have written. Any other is compared with the earlier file.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from graphc._disk.access import PathLike
from graphc._files import chains, headers, keyed, loading, shards, writing
from graphc._files.container import Contents
from graphc._files.headers import Header
from graphc._files.keyed import part_name
from graphc.ndarray._layouts import rows_store
from graphc.ndarray._values import row_blocks
from graphc.runtime.errors import InvalidValueError
from graphc.runtime.keyed.store import KeyedStore
from graphc.runtime.memory.changes import changed_rows, marks_of, note_saved
from graphc.runtime.memory.store import Store

_SMALL = 1 << 16  # elements. Such an array is written whole.


def base(path: PathLike) -> Header:
    """A file to build on. A broken chain is refused now, while the module can still be saved whole."""
    writing.finish(path)
    if (header := headers.read(path)).identity is None and shards.KEY not in header.notes:
        raise InvalidValueError(f"{path} was not written by save_checkpoint, so since= cannot build on it")
    chains.require_whole(header)
    return header


def since(earlier: Header, contents: Contents) -> Contents:
    """What to write, beside the file `earlier`, in place of `contents`, which must not change meanwhile."""
    identity, stores, partial, snapshots = str(earlier.identity), dict[str, Store](), [], {}
    held = loading.names(earlier)
    for name, store in contents.stores.items():
        if name in held and (snapshot := keyed.changes_since(name, store, identity)):
            snapshots[name] = snapshot
        if name in held and _is_table(store) and (parts := _changes(name, store, earlier)):
            stores |= parts
            partial.append(name)
        else:
            stores[name] = store
    notes = {**contents.notes, chains.KEY: chains.link_to(earlier) | {"plain": partial, "keyed": list(snapshots)}}
    stores, notes = keyed.flattened(stores, notes, snapshots)
    return Contents(stores, contents.named, notes)


def follow(identity: str, weight: Store, stores: Iterable[Store]) -> None:
    """Note that `stores`, which are a plain weight or its states, equal those of the file with that identity."""
    if _is_table(weight):
        marks = marks_of(weight)
        period = marks.start_period()
        for store in stores:
            note_saved(store, identity, marks, period)


def can_patch(name: str, store: Store, identity: str) -> bool:
    """Whether the store is known to equal that array of the file with that identity, and can take changes in place."""
    if isinstance(store, KeyedStore):
        return keyed.can_patch(name, store, identity)
    return not store.missing and (rows := changed_rows(store, identity)) is not None and not len(rows)


def _is_table(store: Store) -> bool:
    return not isinstance(store, KeyedStore) and store.size > _SMALL and store.stype != "csr"


def _rows(store: Store) -> tuple[np.ndarray, np.ndarray]:
    return (store.read()[0], np.arange(store.shape[0])) if store.layout == "dense" else store.stored_rows()


def _changes(name: str, store: Store, earlier: Header) -> dict[str, Store]:
    """The rows that have changed and the rows that have gone, or nothing if the array is better written whole."""
    if (rows := changed_rows(store, str(earlier.identity))) is None:
        return _difference(name, store, earlier)
    return {} if 2 * len(rows) > store.shape[0] else _parts(name, store, store.buffers[0][rows], rows, rows[:0])


def _difference(name: str, store: Store, earlier: Header) -> dict[str, Store]:
    old = loading.stores(chains.backwards(earlier), [name])[name]
    if isinstance(old, KeyedStore) or (old.shape, old.dtype, old.stype) != (store.shape, store.dtype, store.stype):
        return {}
    (values, rows), (old_values, old_rows) = _rows(store), _rows(old)
    if not len(old_rows) or not len(rows):
        return {}

    def differing() -> Iterator[np.ndarray]:
        for block in row_blocks(values.shape):
            at = np.minimum(old_rows.searchsorted(rows[block]), len(old_rows) - 1)
            new, before = (x.reshape(len(at), -1).view(f"u{x.itemsize}") for x in (values[block], old_values[at]))
            yield np.flatnonzero((old_rows[at] != rows[block]) | (new != before).any(1)) + block.start

    changed = np.concatenate(list(differing()))
    if 2 * len(changed) > len(rows):
        return {}
    gone = old_rows[rows[np.minimum(rows.searchsorted(old_rows), len(rows) - 1)] != old_rows]
    return _parts(name, store, values[changed], rows[changed], gone)


def _parts(name: str, store: Store, values: np.ndarray, rows: np.ndarray, gone: np.ndarray) -> dict[str, Store]:
    return {
        part_name(name, "changed"): rows_store(values, rows, store.shape),
        part_name(name, "gone"): rows_store(np.empty((len(gone), 0), np.uint8), gone, (store.shape[0], 0)),
    }
