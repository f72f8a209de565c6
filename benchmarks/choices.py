"""What each of the compiler's choices gains: a step's time without it over the time with it, on every model it changes.

The models are the zoo's and the libraries' main ones, which this installs as `benchmarks.peers` does.
"""

from __future__ import annotations

import argparse
import fnmatch
import itertools
import json
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from benchmarks.peers import environments
from benchmarks.peers.libraries import corpus
from benchmarks.peers.zoo import data, models, with_graphc
from benchmarks.timing import table
from graphc._engine.programs import Programs
from graphc.passes.ir.choices import CHOICES, without
from graphc.passes.model.lag import REPEATED

_ROUNDS, _SECONDS = 7, 0.05
_NOISE = 1.05


class _Trained(NamedTuple):
    step: Callable[[Any], object]
    batches: Sequence[Any]
    function: Programs
    restart: Callable[[], None]  # once the function's programs have been exchanged


def _from_zoo(name: str) -> _Trained:
    exe, feeds = with_graphc.bind(data.make(models.MODELS[name]))
    return _Trained(lambda feed: exe.step(**feed), feeds, exe._function, lambda: None)


def _from_library(name: str) -> _Trained:
    sys.path += environments.library_paths()
    warnings.simplefilter("ignore")
    from benchmarks.peers.libraries import timing
    from graphc.torch import compile_step

    model, loss_fn, batches = timing.build(corpus.MODELS[name])
    step = compile_step(model, loss_fn, timing.optimizer(corpus.MODELS[name], model))
    step(batches[0])
    [capture] = step._captures
    return _Trained(step, batches, capture.function, capture._use_stores)


def _taken(function: Programs) -> set[str]:
    """By the step, and by the programs that bring rows up to date between two steps."""
    lags = [weight.lag for weight in function.training.weights.values()] if function.training else []
    return set(function.main.choices).union(*(lag._flusher.plan.choices for lag in lags if lag and lag._flusher))


def _gains(trained: _Trained, wanted: Sequence[str]) -> dict[str, float]:
    """All the programs train the same weights in turns, so that the place of those in memory favours none."""
    function, batches = trained.function, itertools.cycle(trained.batches)

    def seconds(programs: dict[str, Any], *off: str) -> float:
        vars(function).update(programs)
        with without(*off):
            trained.restart()
            for _ in range(REPEATED):
                trained.step(next(batches))
        count, start = 0, time.perf_counter()
        while count % REPEATED or time.perf_counter() - start < _SECONDS:
            trained.step(next(batches))
            count += 1
        return (time.perf_counter() - start) / count

    def planned(*off: str) -> dict[str, Any]:
        function._forget_programs()
        seconds({}, *off)
        return {"_main": function._main, "_runners": function._runners, "_probes": function._probes}

    usual, gains = planned(), {}
    for choice in _taken(function).intersection(wanted):
        other = planned(choice)
        gains[choice] = statistics.median(seconds(other, choice) / seconds(usual) for _ in range(_ROUNDS))
    return gains


def _summary(choice: str, gains: dict[str, dict[str, float]]) -> list[object]:
    ratios = {name: found[choice] for name, found in gains.items() if choice in found}
    if not ratios:
        return [f"`{choice}`", 0, *[""] * 4]
    ends = (f"{ratios[name]:.2f}, `{name}`" for end in (max, min) for name in [end(ratios, key=ratios.__getitem__)])
    helped = sum(ratio > _NOISE for ratio in ratios.values())
    return [f"`{choice}`", len(ratios), helped, f"{statistics.geometric_mean(ratios.values()):.2f}", *ends]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.choices", description=__doc__)
    parser.add_argument("models", nargs="*", default=[*models.MODELS, *corpus.PARTS["main"]], help="names or patterns")
    parser.add_argument("--only", nargs="+", choices=CHOICES, default=CHOICES, metavar="CHOICE")
    parser.add_argument("--here", action="store_true", help="time one model in this process, and print JSON")
    options, known, gains = parser.parse_args(), [*models.MODELS, *corpus.MODELS], {}
    if unknown := [name for name in options.models if not fnmatch.filter(known, name)]:
        parser.error(f"there is no model {unknown[0]!r}; there are {', '.join(known)}")
    for name in (name for pattern in options.models for name in fnmatch.filter(known, pattern)):
        if options.here:
            trained = _from_zoo(name) if name in models.MODELS else _from_library(name)
            return print(json.dumps(_gains(trained, options.only)))
        command = [sys.executable, "-m", "benchmarks.choices", "--here", name, "--only", *options.only]
        output = subprocess.check_output(command, text=True)
        gains[name] = json.loads(output.splitlines()[-1])
        print(name, *(f"{c} {gains[name][c]:.2f}" for c in CHOICES if c in gains[name]), sep=", ", file=sys.stderr)
    header = ["Choice", "Models changed", "Gaining over 5%", "Geometric mean", "Most", "Least"]
    table(header, [_summary(choice, gains) for choice in options.only])


if __name__ == "__main__":
    main()
