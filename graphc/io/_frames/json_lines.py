"""JSON Lines files, whose rows are read as a list of dicts is.

Arrow's reader would refuse a field whose type changes, wanted or not, and turn text that looks like a time into one.
"""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any

from graphc.io._frames.frames import type_of
from graphc.io._frames.lines import LineFile
from graphc.io._frames.records import arrow_of, members, root_of
from graphc.io._frames.tables import Blocks, blaming, places
from graphc.runtime.errors import FormatError


class JsonLinesFile(LineFile):
    """A row may leave out any field, so the file is read until each of those that are `sought` has had a value."""

    def __init__(self, path: str, head: bytes, sought: Sequence[str]) -> None:
        import pyarrow as pa

        super().__init__(path, head, "utf-8")
        names: dict[str, None] = {}
        denied: set[str] = set()  # the fields that some object could have had, and did not
        for rows in self._records(self._pieces()):
            names |= dict.fromkeys(itertools.chain.from_iterable(rows))
            for name in sought:
                if name in self.types or not (name in names or root_of(name, names)):
                    continue
                if (values := _values(rows, name)) is None:
                    denied.add(name)
                    continue
                with blaming(path):
                    if (kind := type_of(values, name)) != pa.null():
                        self.types[name] = kind
            if len(self.types) == len(sought):
                break
        fields = [name for name in sought if name in self.types or (name not in denied and root_of(name, names))]
        self.names = list(names | dict.fromkeys(fields)) or None
        self._wanted: dict[str, str] = {}

    def choose(self, wanted: Sequence[str]) -> None:
        if self.names is not None:
            self._wanted = {name: self.names[place] for name, place in places(self.name, self.names, wanted).items()}

    def _records(self, pieces: Iterator[bytes]) -> Iterator[list[dict[str, Any]]]:
        before = 0
        for piece in pieces:
            lines = filter(bytes.strip, piece.splitlines())
            if rows := [self._record(line, number) for number, line in enumerate(lines, before + 1)]:
                before += len(rows)
                yield rows

    def _record(self, line: bytes, number: int) -> dict[str, Any]:
        try:
            if isinstance(row := json.loads(line.decode()), dict):
                return row
            problem = "it is no object"
        except (ValueError, RecursionError) as error:
            problem = str(error).replace("line 1 ", "")
        shown = f"{line.decode(errors='replace')!r:.60}"
        raise FormatError(f"{self.name}, row {number}: {shown}: {problem}. JSON Lines has one object a line, in UTF-8.")

    def _parsed(self, pieces: Iterator[bytes]) -> Blocks:
        before = 0
        for rows in self._records(pieces) if self._wanted else ():
            with blaming(self.name, before):
                columns = {name: _values(rows, stored) or [None] * len(rows) for name, stored in self._wanted.items()}
                block = {name: arrow_of(values, name) for name, values in columns.items()}
            before += len(rows)
            yield block


def _values(rows: Sequence[dict[str, Any]], name: str) -> list[Any] | None:
    if "." in name and (root := root_of(name, set().union(*rows))) and not any(name in row for row in rows):
        return members([row.get(root) for row in rows], name[len(root) + 1 :])
    return [row.get(name) for row in rows]
