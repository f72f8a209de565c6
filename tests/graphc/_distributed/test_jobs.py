"""Whole jobs: the example, ranks that die, and the share of the cores."""

import re
import subprocess
import sys

import numpy as np
import pytest

import graphc
from tests.support.mpi_jobs import ROOT, mpiexec, needs_mpi

A9A = ROOT.parent / "shared" / "data" / "adult" / "a9a"
MODULE = """
import os, signal, sys
import numpy as np
from mpi4py import MPI
import graphc
from graphc._files import container
from tests.support import ranks

comm = MPI.COMM_WORLD
model = graphc.mod.Module(ranks.bag(), ["ids"], ["label"], comm=comm)
model.bind([("ids", (4, 3))], [("label", (4, 1))])
model.init_params()
"""


@needs_mpi
@pytest.mark.slow
def test_a_rank_killed_while_saving_ends_the_job_and_leaves_the_last_checkpoint_whole(tmp_path):
    script = """
model.set_params({"table": np.full((50, 4), 1.0)}, allow_missing=True)
model.save_checkpoint(sys.argv[1], 1)
model.set_params({"table": np.full((50, 4), 2.0)}, allow_missing=True)
if comm.rank == 1:
    container.write = lambda file, contents: os.kill(os.getpid(), signal.SIGKILL)
model.save_checkpoint(sys.argv[1], 1)
"""
    assert mpiexec(2, "-c", MODULE + script, tmp_path / "model", timeout=120).returncode != 0
    table = graphc.model.load_params(tmp_path / "model", 1)[0]["table"]
    np.testing.assert_array_equal(table.asnumpy(), np.ones((50, 4)))


@needs_mpi
@pytest.mark.slow
def test_an_uncaught_exception_on_one_rank_ends_the_job():
    script = """
assert comm.rank == 0, "the data is missing"
model.predict({"ids": np.zeros((4, 3), int)})
"""
    job = mpiexec(2, "-c", MODULE + script, timeout=120)
    assert job.returncode != 0
    assert "the data is missing" in job.stdout


@needs_mpi
@pytest.mark.slow
def test_the_ranks_of_a_machine_share_its_cores():
    script = """
from graphc.runtime.driver import dispatch
from graphc.runtime.driver import pool
from graphc.runtime.process import settings
pool.address()
assert pool._words[dispatch.THREADS] == max(1, settings.threads() // 2)
"""
    unset = {"GRAPHC_NUM_THREADS": "", "OMP_NUM_THREADS": ""}
    job = mpiexec(2, "-c", MODULE + script, timeout=120, HYDRA_BINDING="none", **unset)
    assert job.returncode == 0, job.stdout


@needs_mpi
@pytest.mark.skipif(not A9A.exists(), reason="needs the a9a data set")
@pytest.mark.slow
def test_the_example_reaches_the_same_auc_on_two_ranks():
    command = [ROOT / "examples" / "factorization_machine.py", A9A]
    alone = subprocess.run([sys.executable, *command], capture_output=True, text=True, timeout=300, check=True)
    job = mpiexec(2, *command, "--distributed")
    assert job.returncode == 0, job.stdout
    [expected], [found] = (re.findall(r"AUC: ([\d.]+)", text) for text in (alone.stdout, job.stdout))
    assert float(found) == pytest.approx(float(expected), abs=2e-4)
    assert float(found) > 0.89


def test_mpi4py_is_not_imported_without_comm():
    script = """
import sys
import graphc
from tests.support import ranks
graphc.mod.Module(ranks.bag(), ["ids"], ["label"]).bind([("ids", (4, 3))], [("label", (4, 1))])
assert not [name for name in sys.modules if name.startswith("mpi4py")]
"""
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, timeout=120, check=True)
