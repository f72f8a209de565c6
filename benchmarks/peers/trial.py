"""One system on one model, in a process of its own."""

from __future__ import annotations

import importlib.util
import json
import pkgutil
import subprocess
import sys
from dataclasses import asdict, dataclass, replace
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.peers import environments
from benchmarks.peers.suites import SUITES
from benchmarks.peers.timing import measure
from benchmarks.timing import environment


class Result(NamedTuple):
    ms: float
    first_step_seconds: float
    outputs: list[float]
    peak_mb: float | None = None
    operations: float | None = None  # of the products in a step, where the system counts them


@dataclass(frozen=True)
class Case:
    suite: str
    name: str
    sizes: dict[str, float]  # fields of the model to replace
    more_models: str | None = None  # a file that adds models to the zoo

    def model(self) -> Any:
        return replace(SUITES[self.suite].models[self.name], **self.sizes)


def run(case: Case, system: str, cores: int) -> Result | None:
    """None if the system fails, whose last words then go to standard error."""
    how, results = SUITES[case.suite].systems[system], []
    command = [environments.python(how.environment), "-m", "benchmarks.peers.trial", json.dumps(asdict(case)), system]
    if case.suite == "libraries":
        environments.library_paths()  # installs them here, where a failure stops the whole run
    for threads in sorted({1, cores} if how.tries_one_thread else {cores}):
        limits = dict.fromkeys(["OMP_NUM_THREADS", "NUMBA_NUM_THREADS", "GRAPHC_NUM_THREADS"], str(threads))
        root, variables = Path(__file__).parents[2], environment(**limits, **how.variables)
        done = subprocess.run(command, cwd=root, env=variables, capture_output=True, text=True)
        if done.returncode:
            why = done.stderr.strip().splitlines() or [f"exit status {done.returncode}"]
            print(f"{case.name}: {how.label} failed: {why[-1]}", file=sys.stderr)
            return None
        results.append(Result(*json.loads(done.stdout.splitlines()[-1])))
    return min(results, key=lambda result: result.ms)


def import_models(path: str) -> None:
    """Run a file of models as a module, since `torch.compile` imports a function's module to find its globals."""
    spec = importlib.util.spec_from_loader("more_models", SourceFileLoader("more_models", path))
    assert spec is not None and spec.loader is not None
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])


def _run_library_here(case: Case, prepare: str) -> Result:
    sys.path += environments.library_paths()
    from benchmarks.peers.libraries import timing

    return Result(outputs=[], **timing.measure(case.model(), pkgutil.resolve_name(prepare)))


def _run_here(case: Case, system: str) -> Result:
    suite = SUITES[case.suite]
    how = suite.systems[system]
    function = f"benchmarks.peers.{case.suite}.{how.prepare}"
    if suite.data is None:
        return _run_library_here(case, function)
    if case.more_models:
        import_models(case.more_models)
    if how.environment != "modern":  # symbols import their library on use, which is no part of the first step
        pkgutil.resolve_name(how.environment or "graphc")
    prepare, data = pkgutil.resolve_name(function), suite.data.make(case.model())
    seconds, first, outputs = measure(lambda: prepare(data))
    return Result(1e3 * seconds, first, suite.data.sample(outputs))


if __name__ == "__main__":
    print(json.dumps(_run_here(Case(**json.loads(sys.argv[1])), sys.argv[2])))
