"""Runs scripts as real `mpiexec` jobs. One job makes many checks, since starting it is what takes the time."""

import contextlib
import importlib.util
import json
import os
import runpy
import shutil
import signal
import subprocess
import sys
import traceback
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MPIEXEC = shutil.which("mpiexec", path=os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")]))
needs_mpi = pytest.mark.skipif(
    importlib.util.find_spec("mpi4py") is None or MPIEXEC is None, reason="needs mpi4py and mpiexec"
)


def mpiexec(ranks, *arguments, timeout=300, cwd=ROOT, **environment):
    """The finished job. One that hangs is ended, and fails the test."""
    variables = {**os.environ, "PYTHONPATH": str(ROOT), "GRAPHC_NUM_THREADS": "1", **environment}
    command = [MPIEXEC, "-n", str(ranks), sys.executable, *map(str, arguments)]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=cwd, env=variables, text=True, start_new_session=True, **pipes) as job:
        try:
            output, _ = job.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGTERM)
            pytest.fail(f"the job hung:\n{job.communicate(timeout=30)[0]}")
    return subprocess.CompletedProcess(command, job.returncode, output)


def assert_checks_pass(ranks, script, folder, words=("",)):
    """Run those checks of a script that have one of the words in their names. The script ends in `run_checks`."""
    checks = [name for name in runpy.run_path(str(script))["CHECKS"] if any(word in name for word in words)]
    job = mpiexec(ranks, script, folder, *checks, timeout=300)
    assert job.returncode == 0, job.stdout
    found = json.loads((folder / "failures.json").read_text())
    assert list(found) == checks
    assert not any(found.values()), "\n".join(failure for its in found.values() for failure in its)


def run_checks(checks):
    """On every rank: call each check with the communicator and a folder. Further arguments pick checks by name."""
    from mpi4py import MPI

    import graphc.passes.pipeline

    graphc.passes.pipeline.verifying = True
    comm, folder, found = MPI.COMM_WORLD, Path(sys.argv[1]), {}
    for name in sys.argv[2:] or checks:
        try:
            checks[name](comm, folder)
            failure = None
        except (Exception, pytest.fail.Exception):
            failure = f"{name}, rank {comm.rank}: {traceback.format_exc(limit=-6)}"
            print(failure, flush=True)
        found[name] = list(filter(None, comm.allgather(failure)))
    if comm.rank == 0:
        (folder / "failures.json").write_text(json.dumps(found))
