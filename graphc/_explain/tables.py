"""The tables that text and HTML both show."""

from __future__ import annotations

import html
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from graphc._explain.records import ValueRecord
from graphc._running.report import FallbackRecord, TableScanRecord, printable, readable

if TYPE_CHECKING:
    from graphc._explain.explanation import Explanation

_NUMBERS = ("#", "wave", "bytes", "bytes moved", "bytes per rank", "bytes exchanged", "time", "share", "alone")
_REWRITES = {
    "push_gather": "computed only at the rows that are read",
    "one_hot_to_lookup": "a product with one-hot rows became a lookup",
    "one_hot_to_segment_sum": "a sum over one-hot rows became a sum by id",
    "log_to_softplus": "the logarithm of a sigmoid, or of 1 + exp, cannot overflow",
    "log_to_log_softmax": "the logarithm of a softmax cannot overflow",
    "pick_from_product": "a product was computed only at the chosen rows and columns",
    "skip_positions": "computed only at the positions that are read",
    "split_product": "a product was split over the parts of a concatenation",
    "distinct_ids_by_batch": "a second program, for batches whose ids repeat, multiplies each distinct row once",
    "merge_sibling_layers": "layers with the same input became one product",
    "softmax_by_blocks": "the scores are made a block at a time, and never stored",
    "cancel_transposes": "two transposes became one, or none",
    "merge_reshapes": "two reshapes became one",
}


class Table(NamedTuple):
    title: str
    headings: tuple[str, ...]
    rows: Sequence[tuple[str, ...]]

    @property
    def numeric(self) -> list[bool]:
        return [heading in _NUMBERS for heading in self.headings]

    def html(self) -> str:
        def row(tag: str, cells: Iterable[str]) -> str:
            kinds = (' class="number"' * number for number in self.numeric)
            return "".join(f"<{tag}{k}>{escaped(cell)}</{tag}>" for k, cell in zip(kinds, cells, strict=True))

        body = "".join(f"<tr>{row('td', cells)}</tr>" for cells in self.rows)
        return f"<table><thead><tr>{row('th', self.headings)}</tr></thead><tbody>{body}</tbody></table>"


def escaped(text: str) -> str:
    """Safe as the text or an attribute of HTML and of XML."""
    return html.escape(printable(text))


def counted(n: int, noun: str) -> str:
    return f"{n or 'no'} {noun}{'s' * (n != 1)}"


def size_of(value: ValueRecord) -> str:
    return "~" * value.estimated + readable(value.nbytes)


def shape_of(value: ValueRecord) -> str:
    return " x ".join(map(str, value.shape))


def _with_cost(records: Sequence[FallbackRecord | TableScanRecord], noun: str) -> str:
    return counted(len(records), noun) + f" ({readable(sum(r.nbytes for r in records))} on each step)" * bool(records)


def summary(found: Explanation) -> str:
    counts = (
        f"{counted(len(found.nodes), 'node')}, {counted(len(found.kernels), 'kernel')}, "
        f"{readable(found.nbytes)} of memory, {_with_cost(found.fallbacks, 'fallback')}"
    ) + f", {_with_cost(found.table_scans, 'table scan')}" * bool(found.table_scans)
    if found._unfused is None:
        return counts
    return f"{counts}. {found._unfused} runs unfused, since it overrides update(), and its costs are not counted here"


def tables(found: Explanation) -> Iterator[Table]:
    return (table for table in _tables(found) if table.rows)


def _tables(found: Explanation) -> Iterator[Table]:
    for phase in ("forward", "backward", "update"):
        values = (v for v in found.values.values() if v.phase == phase)
        rows = [(v.name, shape_of(v), v.dtype, v.stype, size_of(v)) for v in values]
        yield Table(phase.capitalize(), ("value", "shape", "dtype", "storage", "bytes"), rows)
    yield Table(
        "Stored as a row for each position that is kept",
        ("kept by", "location", "positions", "nodes"),
        [
            (r.node, r.location, " x ".join(map(str, r.shape)), ", ".join(r.nodes))
            for r in found.fallbacks.skipped_positions
        ],
    )
    side_by_side = len({k.wave for k in found.kernels}) < len(found.kernels)
    yield Table(
        "Kernels" + " (those of one wave run side by side)" * side_by_side,
        ("#", "wave", "phase", "kind", "bytes moved", "nodes"),
        [
            (str(k.index), str(k.wave), k.phase, k.kind, f"~{readable(k.nbytes)}", ", ".join(k.nodes))
            for k in found.kernels
        ],
    )
    yield Table("Schedules", ("#", "step"), [(str(k.index), line) for k in found.kernels for line in k.schedule])
    yield Table(
        "Rewrites",
        ("rewrite", "node", "phase", "location", "effect"),
        [(r.rewrite, r.node, r.phase, r.location, _REWRITES.get(r.rewrite, "")) for r in found.rewrites],
    )
    yield Table("Choices", ("taken, unless GRAPHC_WITHOUT names them",), [(name,) for name in found.choices])
    yield Table(
        "Sharding",
        ("parameter", "placement", "bytes per rank", "bytes exchanged"),
        [(s.parameter, s.placement, readable(s.nbytes_per_rank), readable(s.nbytes_exchanged)) for s in found.sharding],
    )
    memory = (*found.memory.items(), ("total", found.nbytes))
    yield Table("Memory", ("kind", "bytes"), [(kind.replace("_", " "), readable(n)) for kind, n in memory])
