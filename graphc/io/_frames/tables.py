"""What every reader of a table gives, and the check of its columns' names."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from typing import Any, Protocol

from graphc.runtime.errors import FormatError, suggestion

BLOCK_ROWS = 1 << 14

Blocks = Generator[dict[str, Any], None, None]  # each has an Arrow array of one length for every wanted column


class Table(Protocol):
    """A file or a frame. Making one checks that it has the wanted columns."""

    name: str
    types: dict[str, Any]  # the Arrow types of the wanted columns, where the table states them

    def blocks(self) -> Blocks: ...


def places(table: str, names: Sequence[str], wanted: Sequence[str], advice: str = "") -> dict[str, int]:
    """Where each wanted column is among a table's. Spaces around a name do not count."""
    stripped = [name.strip() for name in names]
    for name in wanted:
        if (count := stripped.count(name.strip())) > 1:
            raise FormatError(f"{table} has {count} columns named {name!r}")
        if not count:
            listed = ", ".join(f"{other!r:.40}" for other in stripped[:12]) + (", ..." if len(names) > 12 else "")
            nearest = suggestion(name, [other for other in stripped if other not in wanted])
            raise FormatError(f"{table} has no column {name!r}.{nearest} Its columns are {listed}.{advice}")
    return {name: stripped.index(name.strip()) for name in wanted}
