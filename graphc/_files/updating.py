"""Reading a file of parameters for arrays that already exist, with as little reading and copying as will do."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from graphc._disk.access import PathLike, blaming, reading
from graphc._files import arrays, chains, changes, container, headers, keyed, loading, mxnet, shards
from graphc._files.container import Contents
from graphc._files.headers import Header
from graphc._files.loading import Change
from graphc._files.source import Source
from graphc.runtime.memory.store import Store


@dataclass
class Changes:
    """What brings an array from the file with the identity `since` to the file `last`. It is used as `Unread` is."""

    name: str
    since: str
    last: Header
    in_order: Sequence[Change]

    def fits(self, store: Store) -> bool:
        """Whether the store still equals the earlier file. If so, the changes are checked, and cannot fail halfway."""
        if not changes.can_patch(self.name, store, self.since):
            return False
        self._patches = [change.prepared(store) for change in self.in_order]
        return True

    def room(self, store: Store) -> int:
        return sum(change.room(store) for change in self.in_order)

    def read_into(self, store: Store) -> None:
        for patch in self._patches:
            patch()

    def rows(self) -> Store:
        """The whole array."""
        return loading.stores(chains.backwards(self.last), [self.name])[self.name]


@contextlib.contextmanager
def opened(path: PathLike, own: Mapping[str, Store]) -> Iterator[Contents]:
    """The contents, with `Changes` or an `Unread` in place of each array that the one in `own` may take in place."""
    with reading(path) as file:
        source = Source(file)
        if not container.recognises(source.start) and not mxnet.recognises(source.start):
            yield arrays.unread(path, "params")
            return
        with blaming(path):
            header = headers.of(path, source)
        found: Any
        if shards.KEY in header.notes or header.notes.keys().isdisjoint([keyed.KEY, chains.KEY]):
            found, notes = shards.unread(header, "params")
        else:
            names, notes, found = loading.names(header), loading.notes(header), _changes(header, own)
            found |= loading.stores(chains.backwards(header), [name for name in names if name not in found])
        yield Contents(found, notes=notes)


def _changes(last: Header, own: Mapping[str, Store]) -> dict[str, Changes]:
    """For each store that equals a file in the chain. That file is not opened, nor any before it."""
    found, pending, passed = dict[str, Changes](), set(own) & loading.partial(last), list[Header]()

    def stop_at(identity: str | None) -> None:
        for name in sorted(pending) if identity else ():
            if changes.can_patch(name, own[name], str(identity)):
                found[name] = Changes(name, str(identity), last, [_read(file, name) for file in reversed(passed)])
                pending.remove(name)

    stop_at(last.identity)
    for header in chains.backwards(last):
        pending &= loading.partial(header)
        passed.append(header)
        if (link := chains.link_of(header.path, header.notes)) is not None:
            stop_at(link.identity)
        if not pending:
            break
    return found


def _read(header: Header, name: str) -> Change:
    with header.opened() as source:
        return Change.read(header, source, name)
