"""Each model's figures, from the runs of its systems, and their tables."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from benchmarks.peers.suites import SUITES
from benchmarks.peers.trial import Case, Result
from benchmarks.timing import table


@dataclass(frozen=True)
class Row:
    case: Case
    runs: dict[str, list[Result | None]]  # by system, with None for a run that failed
    operations: float | None = None
    floor_ms: float | None = None

    def median(self, system: str, figure: str = "ms") -> float | None:
        runs = self.runs.get(system, [])
        values = [getattr(run, figure) for run in runs if run and getattr(run, figure) is not None]
        return statistics.median(values) if runs and len(values) == len(runs) else None

    def speedup(self) -> float | None:
        peers = [self.median(name) for name, system in SUITES[self.case.suite].systems.items() if system.peer]
        return _ratio(min(filter(None, peers), default=None), self.median("graphc"))

    def over_shipped(self) -> float | None:
        return _ratio(self.median("shipped"), self.median("graphc"))

    def over_floor(self) -> float | None:
        return _ratio(self.median("graphc"), self.floor_ms)

    def references(self) -> list[tuple[str, Result]]:
        systems = SUITES[self.case.suite].systems
        return [(name, run) for name, runs in self.runs.items() if systems[name].reference for run in runs if run]

    def faults(self) -> list[str]:
        """How graphc failed, or disagreed with a reference, in any run."""
        suite, found = SUITES[self.case.suite], []
        for name, runs in self.runs.items():
            for ours in runs if suite.systems[name].ours else ():
                if ours is None:
                    found.append(f"{name} failed")
                    continue
                for other, run in self.references():
                    if suite.data and not suite.data.agree(ours.outputs, run.outputs):
                        found.append(f"{name} disagrees with {other}")
        return [f"{self.case.name}: {fault}" for fault in dict.fromkeys(found)]


def _ratio(a: float | None, b: float | None) -> float | None:
    return a / b if a and b else None


def _mean(values: Sequence[float | None]) -> float | None:
    """The geometric mean. There is none if a value is missing, since that of the rest would flatter."""
    return statistics.geometric_mean(filter(None, values)) if all(values) else None


def _cell(value: float | None, spec: str) -> str:
    return "" if value is None else format(value, spec)


def print_table(rows: Sequence[Row]) -> None:
    """Of one suite. The ratios' columns end in their geometric means."""
    systems = SUITES[rows[0].case.suite].systems
    ran = [name for name in systems if any(name in row.runs for row in rows)]
    columns = [(systems[name].label, ".3f", [row.median(name) for row in rows]) for name in ran]
    columns += [
        ("As shipped / graphc", ".2f", [row.over_shipped() for row in rows]),
        ("Fastest peer / graphc", ".2f", [row.speedup() for row in rows]),
        ("First step, s", ".1f", [row.median("graphc", "first_step_seconds") for row in rows]),
        ("Peak MB, as shipped", ",.0f", [row.median("shipped", "peak_mb") for row in rows]),
        ("Peak MB, graphc", ",.0f", [row.median("graphc", "peak_mb") for row in rows]),
        ("MFLOP", ",.0f", [_ratio(row.operations, 1e6) for row in rows]),
        ("Floor", ".3f", [row.floor_ms for row in rows]),
        ("graphc / floor", ".1f", [row.over_floor() for row in rows]),
    ]
    header, cells = ["Model"], [[*(f"`{row.case.name}`" for row in rows), "Geometric mean"]]
    for title, spec, values in columns:
        if any(values):
            mean = _mean(values) if " / " in title else None
            header.append(title)
            cells.append([_cell(value, spec) for value in (*values, mean)])
    table(header, zip(*cells, strict=True))
    shipped, fastest = _mean([row.over_shipped() for row in rows]), _mean([row.speedup() for row in rows])
    if shipped and fastest:
        print(f"Geometric mean: {shipped:.2f}x PyTorch as shipped, {fastest:.2f}x its fastest form.\n")
    if not any(system.reference for system in systems.values()):
        print("This suite does not compare the systems' outputs.\n")
    elif unchecked := [row.case.name for row in rows if not row.references()]:
        print(f"No reference ran, so graphc's outputs are unchecked for {', '.join(unchecked)}.\n")


def as_json(rows: Sequence[Row]) -> dict[str, Any]:
    """The form of docs/speed.json."""

    def by_system(row: Row, figure: str) -> dict[str, float]:
        systems = SUITES[row.case.suite].systems
        return {systems[name].label: round(value, 4) for name in row.runs if (value := row.median(name, figure))}

    return {
        "version": 1,
        **{figure: {row.case.name: by_system(row, figure) for row in rows} for figure in ("ms", "first_step_seconds")},
        "peak_mb": {row.case.name: peaks for row in rows if (peaks := by_system(row, "peak_mb"))},
        "speedup_over_shipped": {row.case.name: row.over_shipped() for row in rows if "shipped" in row.runs},
        "speedup": {row.case.name: row.speedup() for row in rows},
        "floor_ms": {row.case.name: row.floor_ms for row in rows if row.floor_ms},
    }
