"""The arrays in one of graphc's files, with keyed tables put together and a chain of changes applied."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from graphc._disk.access import blaming
from graphc._files import chains, keyed
from graphc._files.container import Contents, field
from graphc._files.headers import Header
from graphc._files.keyed import part_name
from graphc._files.source import Source
from graphc.runtime.errors import FormatError
from graphc.runtime.keyed.store import KeyedStore
from graphc.runtime.memory.store import Store

_KEYED_PARTS = (*keyed.PARTS, keyed.HELD)
_PLAIN_PARTS: tuple[str, ...] = ("changed", "gone")  # of the changes to a plain table


def contents(header: Header) -> Contents:
    found = stores(chains.backwards(header), names(header))
    keyed.note_saved(found, header.identity)
    return Contents(found, header.named, notes(header))


def notes(header: Header) -> dict[str, Any]:
    """Those that its writer gave."""
    return {key: note for key, note in header.notes.items() if key not in (keyed.KEY, chains.KEY)}


def names(header: Header) -> dict[str, None]:
    """The arrays that a file holds, whole or in part, in their order."""
    with blaming(header.path):
        parted = dict.fromkeys(sorted(partial(header)), _PLAIN_PARTS)
        parted |= dict.fromkeys(keyed.tables(header.notes), _KEYED_PARTS)
    owners = {part_name(name, part): name for name, parts in parted.items() for part in parts}
    return dict.fromkeys([*(owners.get(key, key) for key in header.arrays), *parted])


def partial(header: Header) -> set[str]:
    """The arrays of which it holds only the changes."""
    if chains.link_of(header.path, header.notes) is None:
        return set()
    with blaming(header.path):
        return {str(name) for kind in ("plain", "keyed") for name in field(header.notes[chains.KEY], kind, list)}


def stores(chain: Iterable[Header], wanted: Iterable[str]) -> dict[str, Store]:
    """Each is read from the latest file that holds it whole, and then takes the later files' changes in place.

    `chain` has the files from the latest backwards.
    """
    order = list(wanted)
    links, pending = [], order
    for header in chain:
        links.append((header, pending, in_part := partial(header)))
        if not (pending := [name for name in pending if name in in_part]):
            break
    found: dict[str, Store] = {}
    for header, its_names, in_part in reversed(links):
        with header.opened() as source:
            tables = keyed.tables(header.notes)
            for name in its_names:
                if name in in_part:
                    Change.read(header, source, name).prepared(found.get(name))()
                elif name in tables:
                    found[name] = keyed.table(name, tables[name], _parts(header, source, name, keyed.PARTS))
                elif name in header.arrays:  # else the later file that needs it says so
                    found[name] = source.store(*header.arrays[name])
    return {name: found[name] for name in order}


def _parts(header: Header, source: Source, name: str, suffixes: Iterable[str]) -> dict[str, Store]:
    keys = (part_name(name, suffix) for suffix in suffixes)
    return {key: source.store(*header.arrays[key]) for key in keys if key in header.arrays}


class Change(NamedTuple):
    """What one file holds of an array that it has only in part."""

    header: Header
    name: str
    parts: dict[str, Store]

    @staticmethod
    def read(header: Header, source: Source, name: str) -> Change:
        suffixes = _KEYED_PARTS if name in keyed.tables(header.notes) else _PLAIN_PARTS
        return Change(header, name, _parts(header, source, name, suffixes))

    def prepared(self, old: Store | None) -> Callable[[], None]:
        """The function that applies it to `old` in place. Whatever is wrong with it is raised here."""
        header, name, parts = self
        with blaming(header.path):
            if name in (tables := keyed.tables(header.notes)):
                return keyed.patcher(name, tables[name], parts, old)
            changed, gone = (parts.get(part_name(name, part)) for part in _PLAIN_PARTS)
            if old is None or changed is None or gone is None or not _fit(old, changed, gone):
                raise FormatError(f"its changes to {name!r} do not fit the earlier checkpoint")
        old.make_table()
        return lambda: _patch(old, changed, gone)

    def room(self, old: Store) -> int:
        """The most bytes that applying it needs, once it has been prepared."""
        if not isinstance(old, KeyedStore):
            return sum(part.room_to_list(part.dtype) for part in self.parts.values())
        keys, candidates, held = (self.parts[part_name(self.name, x)] for x in ("keys", "candidates", keyed.HELD))
        return old.prepare_to_patch(keys.shape[0] + candidates.shape[0], held.buffers[0])


def _patch(old: Store, changed: Store, gone: Store) -> None:
    (values, rows), dropped = changed.stored_rows(), gone.stored_rows()[1]
    memory, *marks = old.write()
    memory[dropped], memory[rows] = 0, values
    for bitmap in marks:
        np.bitwise_and.at(bitmap, dropped >> 3, ~(1 << (dropped & 7)).astype(np.uint8))
        np.bitwise_or.at(bitmap, rows >> 3, (1 << (rows & 7)).astype(np.uint8))
    old.end_write()


def _fit(old: Store, changed: Store, gone: Store) -> bool:
    alike = (
        (changed.shape, changed.dtype) == (old.shape, old.dtype)
        and old.stype != "csr"
        and not isinstance(old, KeyedStore)
    )
    return alike and all(part.stype == "row_sparse" and part.shape[0] == old.shape[0] for part in (changed, gone))
