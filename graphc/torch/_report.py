"""The report of fallbacks and table scans in PyTorch's words."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from graphc._running.report import FallbackRecord, FallbackReport, TableScanRecord, printable, readable
from graphc.passes.ir.fallback import REMEDIES, Fallback, SkippedPositions
from graphc.passes.schedule.scans import Scan

SMALL = 1 << 20  # bytes. Less work than this is not worth a remedy
_MOST_NAMED = 4

_DENSE = "if {value} is meant to be dense, pass it as a dense tensor"
_FALLBACKS = {
    "lazy_update": "pass lazy_update=True to compile_step, which updates only the rows that the batch touched, or give "
    "the table to SparseAdam, or to Adagrad or SGD with no weight_decay and no momentum",
    "edited": REMEDIES["edited"],
    "exported": "drop whatever else holds the memory of {node} or of its optimizer state: a state_dict() that was not "
    "copied, the result of .data, detach() or numpy(), or a loss that PyTorch computed and that still has its graph",
    "row_rule": "keep the table's ids along its first axis, as nn.Embedding does",
    "first_axis": "keep the table's ids along its first axis, as nn.Embedding does",
}
_SCANS = {
    "penalty": "put the penalty on the rows that were looked up, or use the optimizer's weight_decay with "
    "lazy_update=True",
    "product": "look up some candidate rows of {table}, such as negatives from torch.randint, and multiply by those",
    "graph": "sample the neighbours of the batch, and pass only their rows of the sparse matrix",
    "dense_gradient": "read {table} only through nn.Embedding, nn.EmbeddingBag or indexing by ids",
    "one_hot": "use the ids themselves, with gather or nn.Embedding, in place of one_hot",
}


class Report(FallbackReport):
    """As text, it gives the tables that one line costs in the same way as one entry, and the small ones as one line."""

    def __init__(
        self, fallbacks: Iterable[Fallback], scans: Iterable[Scan] = (), skipped: Iterable[SkippedPositions] = ()
    ) -> None:
        fallbacks, scans = (sorted(found, key=lambda item: -item.nbytes) for found in (fallbacks, scans))  # type: ignore[assignment, attr-defined]
        super().__init__(fallbacks, scans, skipped)
        self._records = [
            replace(
                record,
                remedy=_FALLBACKS.get(fallback.remedy, _DENSE).format(value=fallback.value, node=fallback.origin.name),
            )
            for record, fallback in zip(self._records, fallbacks, strict=True)
        ]
        self.table_scans = tuple(
            replace(record, remedy=_SCANS[scan.cause].format(table=scan.table)) if scan.cause in _SCANS else record
            for record, scan in zip(self.table_scans, scans, strict=True)
        )

    def _entries(self, records: Sequence[FallbackRecord | TableScanRecord], kind: str) -> list[str]:
        return _grouped(records, kind)

    def _warnings(self) -> list[tuple[str, str]]:
        """One for all the tables, and none if each is small."""
        return [(first.location, str(self)) for first in self._records[:1] if first.nbytes >= SMALL]


def _subject(record: FallbackRecord | TableScanRecord) -> str:
    return record.table if isinstance(record, TableScanRecord) else record.node


def _listed(records: Sequence[FallbackRecord | TableScanRecord]) -> str:
    names = list(dict.fromkeys(map(_subject, records)))
    more = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
    return printable(f"{', '.join(names[:_MOST_NAMED])}{more}: {readable(sum(r.nbytes for r in records))}")


def _grouped(records: Sequence[FallbackRecord | TableScanRecord], kind: str) -> list[str]:
    alike: dict[tuple[str, ...], list[FallbackRecord | TableScanRecord]] = {}
    for record in records:
        if record.nbytes >= SMALL:
            reason = record.reason.replace(_subject(record), "")
            alike.setdefault((record.location, record.op, record.phase, reason), []).append(record)
    entries = [f"{first}" + f"\n  The same holds for {_listed(rest)}." * bool(rest) for first, *rest in alike.values()]
    if small := [record for record in records if record.nbytes < SMALL]:
        entries.append(f"{len(small)} small {kind}{'s' * (len(small) > 1)}, for {_listed(small)} in all.")
    return entries
