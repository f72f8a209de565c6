"""What has changed in a keyed store since each of the files that it has equalled.

A step stamps the rows that it uses, so most changes show as a stamp later than the file's clock. The log holds those
that do not: assignments made before the next step, and the differences that a restored snapshot brought.
"""

from __future__ import annotations

import array
from typing import NamedTuple

import numpy as np

_MOST_FILES = 255


class _Mark(NamedTuple):
    clock: int
    position: int  # the entries from here on came after the file
    rows: int  # since evicting makes no entry


class ChangeLog:
    """An entry is a slot, or `~place` for a candidate. Of a file that it has forgotten, all counts as changed."""

    def __init__(self) -> None:
        self._files: dict[str, _Mark] = {}
        self._entries = array.array("q")
        self.latest = -1  # no file has a later clock

    def __bool__(self) -> bool:
        return bool(self._files)

    def note(self, identity: str, clock: int, rows: int) -> None:
        """The store equals that file now."""
        self._files[identity] = _Mark(clock, len(self._entries), rows)
        self._keep(dict(list(self._files.items())[-_MOST_FILES:]))

    def add(self, entries: np.ndarray, most: int) -> None:
        """A file with more than `most` entries after it is no longer worth building on."""
        if self._files:
            self._entries.frombytes(entries.astype(np.int64).tobytes())
        if (first := len(self._entries) - most) > 0:
            self._keep({identity: mark for identity, mark in self._files.items() if mark.position >= first})

    def rewind(self, clock: int) -> None:
        """The steps after that one are to be taken again."""
        self._keep({identity: mark._replace(clock=min(mark.clock, clock)) for identity, mark in self._files.items()})

    def inherit(self, source: ChangeLog) -> None:
        """The store has become a copy of the one that has that log."""
        if new := {identity: mark for identity, mark in source._files.items() if identity not in self._files}:
            first = min(mark.position for mark in new.values())
            shift = len(self._entries) - first
            self._entries += source._entries[first:]
            self._keep(self._files | _shifted(new, shift))

    def clear(self) -> None:
        self._keep({})

    def since(self, identity: str) -> tuple[int, np.ndarray] | None:
        """The file's clock, and the entries after it."""
        if (mark := self._files.get(identity)) is None:
            return None
        return mark.clock, np.array(self._entries[mark.position :], np.int64)

    def is_unchanged(self, identity: str, clock: int, rows: int) -> bool:
        """Whether a store with that clock and so many rows still equals the file."""
        return self._files.get(identity) == (clock, len(self._entries), rows)

    def _keep(self, files: dict[str, _Mark]) -> None:
        if first := min((mark.position for mark in files.values()), default=len(self._entries)):
            del self._entries[:first]
            files = _shifted(files, -first)
        self._files, self.latest = files, max((mark.clock for mark in files.values()), default=-1)


def _shifted(files: dict[str, _Mark], shift: int) -> dict[str, _Mark]:
    return {identity: mark._replace(position=mark.position + shift) for identity, mark in files.items()}
