"""Times a training step in graphc and in its peers, which it installs into $GRAPHC_PEERS or ~/.cache/graphc-peers.

Every system trains the same model from the same weights on the same batches. The exit status is 1 if graphc fails, or
if its outputs disagree with a peer's in the zoo or the lookups.

The suite `libraries` has other people's PyTorch models. PyTorch runs them as their library's trainer does (shipped),
with the fused optimizer and with malloc keeping its memory (tuned), and also with the loss compiled (compile).
"""

from __future__ import annotations

import argparse
import fnmatch
import functools
import json
import sys
from pathlib import Path

from benchmarks import floors
from benchmarks.peers import report, trial
from benchmarks.peers.libraries import corpus
from benchmarks.peers.suites import SUITES
from benchmarks.peers.trial import Case
from benchmarks.peers.zoo import data as zoo_data
from benchmarks.peers.zoo import floors as zoo_floors
from graphc.runtime.process import settings


def count(text: str) -> int:
    if int(text) < 1:
        raise ValueError
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers", description=__doc__)
    systems = sorted({name for suite in SUITES.values() for name in suite.systems} - {"graphc"})
    names = "; ".join(f"{title}: {', '.join(suite.models)}" for title, suite in SUITES.items())
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"names, or patterns such as 'rechub.*'. {names}")
    parser.add_argument("--suite", choices=SUITES, help="all three by default")
    parser.add_argument(
        "--corpus",
        choices=corpus.PARTS,
        default="main",
        help=f"the libraries' models to time when none is named: the {len(corpus.PARTS['main'])} main ones by default",
    )
    parser.add_argument("--batch", type=count, help="instead of each model's own batch size")
    parser.add_argument("--runs", type=count, default=1, help="report the medians of this many runs")
    parser.add_argument("--skip", action="append", default=[], choices=systems, help="a system to leave out")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the figures, in the form of docs/speed.json")
    parser.add_argument("--more-models", type=Path, metavar="FILE", help="for the zoo, written as in zoo/models.py")
    parser.add_argument("--rows", type=count, help="for lookups: the table's height")
    parser.add_argument("--width", type=count, help="for lookups: the table's width")
    parser.add_argument("--fields", type=count, help="for lookups: the ids in an example")
    parser.add_argument("--skew", type=float, help="for lookups: Zipf's exponent, where 0 is uniform")
    return parser


def _cases(parser: argparse.ArgumentParser, options: argparse.Namespace) -> list[Case]:
    if options.json and (options.json.is_dir() or not options.json.parent.is_dir()):
        parser.error(f"cannot write a file at {options.json}")
    more = str(options.more_models.absolute()) if options.more_models else None
    if more:
        if not options.more_models.is_file():
            parser.error(f"there is no file {options.more_models}")
        trial.import_models(more)
    suite_of = {
        name: title for title, suite in SUITES.items() if options.suite in (None, title) for name in suite.models
    }
    if unknown := [name for name in options.models if not fnmatch.filter(suite_of, name)]:
        parser.error(f"there is no model {unknown[0]!r}; there are {', '.join(suite_of)}")
    sizes = {key: vars(options)[key] for key in ("batch", "rows", "width", "fields", "skew")}
    sizes = {key: value for key, value in sizes.items() if value is not None}
    named = [name for pattern in options.models for name in fnmatch.filter(suite_of, pattern)]
    usual = [name for name, suite in suite_of.items() if suite != "libraries" or name in corpus.PARTS[options.corpus]]
    cases = [Case(suite_of[name], name, sizes, more) for name in dict.fromkeys(named or usual)]
    # The libraries go first: a trial's peak memory starts from this process's, which measuring the floors raises.
    cases.sort(key=lambda case: case.suite != "libraries")
    if sizes.keys() - {"batch"} and any(case.suite != "lookups" for case in cases):
        parser.error("--rows, --width, --fields and --skew need --suite lookups")
    return cases


@functools.cache
def _speeds() -> tuple[float, float]:
    bandwidth, peak = floors.bandwidth(), floors.peak()
    print(f"Floors are at the measured {bandwidth / 1e9:.1f} GB/s and {peak / 1e9:.0f} GFLOP/s.\n")
    return bandwidth, peak


def _row(case: Case, runs: int, skipped: list[str]) -> report.Row:
    """The systems take turns, so that a machine's drift falls on all alike."""
    suite, model = SUITES[case.suite], case.model()
    results: dict[str, list[trial.Result | None]] = {
        name: [] for name, system in suite.systems.items() if name not in skipped and system.covers(model)
    }
    for run in range(runs):
        print(f"{case.name}, run {run + 1} of {runs}", file=sys.stderr)
        for name, trials in results.items():
            trials.append(trial.run(case, name, settings.threads()))
    if case.suite != "zoo":
        counted = (run.operations for trials in results.values() for run in trials if run)
        return report.Row(case, results, next(filter(None, counted), None))
    data, (bandwidth, peak) = zoo_data.make(model), _speeds()
    operations = zoo_floors.operations(data)
    return report.Row(case, results, operations, 1e3 * (operations / peak + zoo_floors.bytes_moved(data) / bandwidth))


def main() -> None:
    parser = _parser()
    options = parser.parse_args()
    cases, rows = _cases(parser, options), []
    for suite in dict.fromkeys(case.suite for case in cases):
        print(f"## {suite}: milliseconds for a step\n", flush=True)
        measured = [_row(case, options.runs, options.skip) for case in cases if case.suite == suite]
        report.print_table(measured)
        rows += measured
    if options.json:
        options.json.write_text(json.dumps(report.as_json(rows), indent=1) + "\n")
    if faults := [fault for row in rows for fault in row.faults()]:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
