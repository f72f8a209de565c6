"""Fallback records and reports, as users see them."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from graphc._files.atomic import replacing
from graphc.passes.fallbacks import REMEDIES, Fallback

VERSION = 1


def readable(nbytes: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if nbytes < 999.95 or unit == "TB":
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

    def __str__(self) -> str:
        array = f"{' x '.join(map(str, self.shape))} {self.dtype}"
        if self.phase == "update":
            effect = f"sweeps the whole {array} table"
        elif self.output_stypes != ("default",):
            effect = f"computes {self.value} whole, as a {array} array"
        else:
            stype = next((s for s in self.input_stypes if s != "default"), "sparse")
            effect = f"turns {self.value} from {stype} into a dense {array} array"
        return (
            f"{self.location}  {self.source}\n"
            f"  {self.node} ({self.op}, {self.phase}) {effect}: {readable(self.nbytes)}.\n"
            f"  Why: {self.reason}.\n"
            f"  Try: {self.remedy}."
        )


def _record(f: Fallback) -> FallbackRecord:
    origin = f.origin
    return FallbackRecord(
        origin.name, origin.op, origin.phase, f.input_stypes, f.output_stypes, f.nbytes, str(origin.location),
        origin.location.source, f.value, f.shape, f.dtype, f.reason, REMEDIES[f.remedy],
    )  # fmt: skip


class FallbackReport(Sequence[FallbackRecord]):
    """The fallbacks of a graph, the costliest first."""

    def __init__(self, fallbacks: Iterable[Fallback]) -> None:
        self._records = sorted(map(_record, fallbacks), key=lambda record: -record.nbytes)

    def __getitem__(self, index: Any) -> Any:
        return self._records[index]

    def __len__(self) -> int:
        return len(self._records)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FallbackReport | list | tuple) and list(self) == list(other)

    def __str__(self) -> str:
        return "\n\n".join(map(str, self._records)) or "No fallbacks."

    __repr__ = __str__

    def to_json(self) -> str:
        return json.dumps({"version": VERSION, "fallbacks": [asdict(record) for record in self._records]}, indent=1)

    def dump(self, path: str | os.PathLike[str]) -> None:
        """Write the report as JSON. The file appears whole or not at all."""
        with replacing(path) as file:
            file.write(self.to_json().encode())
