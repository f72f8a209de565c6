"""The records of fallbacks and table scans, and the report that holds them, as users see them."""

from __future__ import annotations

import html
import json
import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from graphc._disk.atomic import replacing
from graphc.passes.ir.fallback import Fallback, SkippedPositions
from graphc.passes.ir.nodes import Origin
from graphc.passes.schedule.scans import Scan
from graphc.runtime.errors import Location

VERSION = 1

_LONGEST_SOURCE = 200
_MOST_NAMED = 8


def printable(text: str) -> str:
    """The text with Python's escapes for control characters, which could end a line or drive a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def source_line(location: Location) -> str:
    """A loaded symbol may cite any path, and reading a pipe or a device might never end."""
    source = "" if os.path.exists(location.file) and not os.path.isfile(location.file) else location.source
    return source if len(source) <= _LONGEST_SOURCE else f"{source[:_LONGEST_SOURCE]}..."


def readable(nbytes: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB", "PB"):
        if nbytes < 999.95 or unit == "PB":
            break
        nbytes /= 1000
    return f"{nbytes:.0f} B" if unit == "B" else f"{nbytes:.1f} {unit}"


@dataclass(frozen=True)
class FallbackRecord:
    """One fallback. `nbytes` is what it costs on each step, and `location` the user's `file:line`."""

    node: str
    op: str
    phase: str
    input_stypes: tuple[str, ...]
    output_stypes: tuple[str, ...]
    nbytes: int
    location: str
    source: str
    value: str
    shape: tuple[int, ...]
    dtype: str
    reason: str
    remedy: str

    def _effect(self) -> str:
        array = f"{' x '.join(map(str, self.shape))} {self.dtype}"
        if self.phase == "update":
            states = self.nbytes > math.prod(self.shape) * np.dtype(self.dtype).itemsize
            return f"sweeps the whole {array} table{' and its optimizer state' * states}"
        if self.output_stypes != ("default",):
            return f"computes {self.value} whole, as a {array} array"
        stype = next((s for s in self.input_stypes if s != "default"), "sparse")
        return f"turns {self.value} from {stype} into a dense {array} array"

    def __str__(self) -> str:
        return _worded(self, self._effect())

    def _repr_html_(self) -> str:
        return _preformatted(str(self))


@dataclass(frozen=True)
class TableScanRecord:
    """Work that grows with the `height` of `table`. `nbytes` is the memory that it runs through in each call."""

    node: str
    op: str
    phase: str
    table: str
    height: int
    nbytes: int
    location: str
    source: str
    reason: str
    remedy: str

    def __str__(self) -> str:
        return _worded(self, f"scans {self.table}, of length {self.height}, in each call")

    def _repr_html_(self) -> str:
        return _preformatted(str(self))


@dataclass(frozen=True)
class PositionsRecord:
    """`node` reads only some positions of a batch, so `nodes` are computed and stored only at those."""

    node: str
    op: str
    location: str
    source: str
    shape: tuple[int, int]
    nodes: tuple[str, ...]

    def __str__(self) -> str:
        more = f" and {len(self.nodes) - _MOST_NAMED} more" * (len(self.nodes) > _MOST_NAMED)
        lines = (
            f"{self.location}  {self.source}".rstrip(),
            f"  {self.node} ({self.op}) may leave out some of the {self.shape[0]} x {self.shape[1]} positions.",
            f"  Stored as a row for each position that it keeps: {', '.join(self.nodes[:_MOST_NAMED])}{more}.",
        )
        return "\n".join(map(printable, lines))


def worked_for(origin: Origin) -> str:
    """The name of a user's node in one phase."""
    return {"backward": f"grad({origin.name})", "update": f"update({origin.name})"}.get(origin.phase, origin.name)


def _worded(record: FallbackRecord | TableScanRecord, effect: str) -> str:
    lines = (
        f"{record.location}  {record.source}".rstrip(),
        f"  {record.node} ({record.op}, {record.phase}) {effect}: {readable(record.nbytes)}.",
        f"  Why: {record.reason}.",
        f"  Try: {record.remedy}.",
    )
    return "\n".join(map(printable, lines))


def _preformatted(text: str) -> str:
    return f'<pre style="white-space:pre-wrap">{html.escape(text)}</pre>'


def _record(f: Fallback) -> FallbackRecord:
    origin = f.origin
    return FallbackRecord(
        origin.name, origin.op, origin.phase, f.input_stypes, f.output_stypes, f.nbytes, str(origin.location),
        source_line(origin.location), f.value, f.shape, f.dtype, f.reason, f.advice,
    )  # fmt: skip


def _scan_record(scan: Scan) -> TableScanRecord:
    origin = scan.origin
    return TableScanRecord(
        origin.name, origin.op, origin.phase, scan.table, scan.height, scan.nbytes, str(origin.location),
        source_line(origin.location), scan.reason, scan.remedy,
    )  # fmt: skip


def _positions_record(skipped: SkippedPositions) -> PositionsRecord:
    origin, names = skipped.reader, tuple(dict.fromkeys(map(worked_for, skipped.nodes)))
    cited = str(origin.location), source_line(origin.location)
    return PositionsRecord(origin.name, origin.op, *cited, skipped.grid, names)


class FallbackReport(Sequence[FallbackRecord]):
    """The fallbacks of a graph, the costliest first. `table_scans` holds its table scans, in the same order.

    `skipped_positions` says which values are stored only at the positions of a batch that are read.
    """

    table_scans: tuple[TableScanRecord, ...] = ()  # a pickle of version 1 may lack this and the next
    skipped_positions: tuple[PositionsRecord, ...] = ()

    def __init__(
        self, fallbacks: Iterable[Fallback], scans: Iterable[Scan] = (), skipped: Iterable[SkippedPositions] = ()
    ) -> None:
        self.skipped_positions = tuple(map(_positions_record, skipped))
        self._records = sorted(map(_record, fallbacks), key=lambda record: -record.nbytes)
        self.table_scans = tuple(sorted(map(_scan_record, scans), key=lambda record: -record.nbytes))

    def __getitem__(self, index: Any) -> Any:
        return self._records[index]

    def __len__(self) -> int:
        return len(self._records)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FallbackReport | list | tuple) and list(self) == list(other)

    def __str__(self) -> str:
        parts = self._entries(self._records, "fallback") or ["No fallbacks."]
        if count := len(self.table_scans):
            parts += [f"{count} table scan{'s' * (count > 1)}:", *self._entries(self.table_scans, "scan")]
        if self.skipped_positions:
            parts += ["Positions that are left out:", *map(str, self.skipped_positions)]
        return "\n\n".join(parts)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return _preformatted(str(self))

    def _entries(self, records: Sequence[FallbackRecord | TableScanRecord], kind: str) -> list[str]:
        return list(map(str, records))

    def _warnings(self) -> list[tuple[str, str]]:
        """The location and the text of each warning that the policy "warn" gives."""
        return [(record.location, str(record)) for record in self._records]

    def to_json(self) -> str:
        """The report as a JSON document, which carries its format's version."""
        lists: dict[str, Sequence[Any]] = {"fallbacks": self._records, "table_scans": self.table_scans}
        lists |= {"skipped_positions": self.skipped_positions} if self.skipped_positions else {}
        return json.dumps({"version": VERSION} | {key: [*map(asdict, found)] for key, found in lists.items()}, indent=1)

    def dump(self, path: str | os.PathLike[str]) -> None:
        """Write the report as JSON. The file appears whole or not at all."""
        with replacing(path) as file:
            file.write(self.to_json().encode())
