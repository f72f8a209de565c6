"""Checkpoints that hold only what changed since an earlier one, and reading such a chain.

A file that can be built on has a random identity. A file of changes names the earlier file and that identity, and
holds each table in part. A keyed table knows which rows it has used since, and so does a plain one that only lazy
updates have changed. Any other is compared with the earlier file.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from graphc._disk.access import PathLike, blaming, file_name, reading
from graphc._files import container, keyed
from graphc._files.container import Contents, field
from graphc._files.keyed import part_name
from graphc._files.source import Source
from graphc.ndarray._layouts import rows_store
from graphc.ndarray._values import row_blocks
from graphc.runtime.errors import FormatError, InvalidValueError
from graphc.runtime.keyed.store import KeyedStore
from graphc.runtime.memory.changes import changed_rows, marks_of, note_saved
from graphc.runtime.memory.store import Store

KEY = "changes"
_VERSION = 1
_SMALL = 1 << 16  # elements. Such an array is written whole.


def since(earlier: PathLike, contents: Contents) -> Contents:
    """What to write, beside the file `earlier`, in place of `contents`."""
    path = Path(file_name(earlier))
    notes = _notes(path)
    if type(identity := notes.get(keyed.IDENTITY)) is not str:
        raise InvalidValueError(f"{path} is not one process's Module.save_checkpoint, so since= cannot build on it")
    _chain(path)  # a broken chain is refused now, while the module can still be saved whole
    stores, partial, clocks = dict[str, Store](), [], {}
    for name, store in contents.stores.items():
        if isinstance(store, KeyedStore):
            with blaming(path):
                if identity in store.saved_in and name in (tables := field({keyed.KEY: {}} | notes, keyed.KEY, dict)):
                    clocks[name] = field(tables[name], "clock", int)
            stores[name] = store
        elif _is_table(store) and (parts := _changes(name, store, path, identity)):
            stores |= parts
            partial.append(name)
        else:
            stores[name] = store
    link = {"version": _VERSION, "file": path.name, "identity": identity, "plain": partial, "keyed": list(clocks)}
    stores, notes = keyed.flattened(stores, {**contents.notes, KEY: link}, clocks)
    return Contents(stores, contents.named, notes)


def follow(identity: Any, weight: Store, stores: Iterable[Store]) -> None:
    """Note that `stores`, which are the weight or its states, equal those of the file with that identity."""
    if type(identity) is str and _is_table(weight):
        marks = marks_of(weight)
        period = marks.start_period()
        for store in stores:
            note_saved(store, identity, marks, period)


def _is_table(store: Store) -> bool:
    return not isinstance(store, KeyedStore) and store.size > _SMALL and store.stype != "csr"


def applied(path: PathLike, only: Callable[[str], bool] = lambda name: True) -> Contents:
    """The arrays that a chain ends in, with keyed tables still in their parts."""
    stores: dict[str, Store] = {}
    for link in _chain(Path(file_name(path))):
        with reading(link) as file, blaming(link):
            listed, named, notes = container.listing(source := Source(file))
            own = {name: source.store(*its) for name, its in listed.items() if only(name)}
            if KEY in notes:
                changes = notes.pop(KEY)
                for name in filter(only, map(str, field(changes, "plain", list))):
                    own[name] = _patched(name, stores.get(name), own)
                for name in filter(only, map(str, field(changes, "keyed", list))):
                    keyed.merge(name, stores, own)
            stores = own
    return Contents(stores, named, notes)


def _notes(path: Path) -> dict[str, Any]:
    with reading(path) as file, blaming(path):
        return container.listing(Source(file))[2] if container.recognises(file.read(9)) else {}


def _chain(last: Path) -> list[Path]:
    """The files that `last` builds on, from the whole one on, and then itself."""
    paths, notes = [last], _notes(last)
    while KEY in notes:
        with blaming(later := paths[-1]):
            link = field(notes, KEY, dict)
            if link.get("version") != _VERSION:
                raise FormatError(f"its changes have version {link.get('version')!r}, and this graphc reads {_VERSION}")
            name, identity = field(link, "file", str), field(link, "identity", str)
            if Path(name).name != name or name in ("", "..") or later.with_name(name) in paths:
                raise FormatError("it has to name an earlier file that lies beside it")
            if not os.path.exists(path := later.with_name(name)):
                raise FormatError(f"it holds only the changes since {name}, which is missing")
        notes = _notes(path)
        if notes.get(keyed.IDENTITY) != identity:
            with blaming(later):
                raise FormatError(f"it holds only the changes since {name}, and that file is now another checkpoint")
        paths.append(path)
    return paths[::-1]


def _rows(store: Store) -> tuple[np.ndarray, np.ndarray]:
    return (store.read()[0], np.arange(store.shape[0])) if store.layout == "dense" else store.stored_rows()


def _changes(name: str, store: Store, earlier: Path, identity: str) -> dict[str, Store]:
    """The rows that have changed and the rows that have gone, or nothing if the array is better written whole."""
    if (rows := changed_rows(store, identity)) is None:
        return _difference(name, store, earlier)
    return {} if 2 * len(rows) > store.shape[0] else _parts(name, store, store.buffers[0][rows], rows, rows[:0])


def _difference(name: str, store: Store, earlier: Path) -> dict[str, Store]:
    names = {name, part_name(name, "changed"), part_name(name, "gone")}
    old = applied(earlier, names.__contains__).stores.get(name)
    if old is None or (old.shape, old.dtype, old.stype) != (store.shape, store.dtype, store.stype):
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


def _patched(name: str, old: Store | None, parts: dict[str, Store]) -> Store:
    changed, gone = (parts.pop(part_name(name, part), None) for part in ("changed", "gone"))
    if old is None or changed is None or gone is None or not _fit(old, changed, gone):
        raise FormatError(f"its changes to {name!r} do not fit the earlier checkpoint")
    (values, rows), dropped = changed.stored_rows(), gone.stored_rows()[1]
    old.make_table()
    memory, *marks = old.write()
    memory[dropped], memory[rows] = 0, values
    for bitmap in marks:
        np.bitwise_and.at(bitmap, dropped >> 3, ~(1 << (dropped & 7)).astype(np.uint8))
        np.bitwise_or.at(bitmap, rows >> 3, (1 << (rows & 7)).astype(np.uint8))
    return old


def _fit(old: Store, changed: Store, gone: Store) -> bool:
    alike = (changed.shape, changed.dtype) == (old.shape, old.dtype) and old.stype != "csr"
    return alike and all(part.stype == "row_sparse" and part.shape[0] == old.shape[0] for part in (changed, gone))
