import runpy
from pathlib import Path

import pytest

from tests.support.mpi_jobs import failures, needs_mpi

pytestmark = needs_mpi
JOB = Path(__file__).with_name("module_job.py")


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    """The job of two ranks resumes the checkpoint that the job of three leaves."""
    folder = tmp_path_factory.mktemp("job")
    return {ranks: failures(ranks, JOB, folder) for ranks in (3, 2)}


@pytest.mark.xdist_group("module")
@pytest.mark.parametrize("ranks", [3, 2], ids="{} ranks".format)
@pytest.mark.parametrize("check", runpy.run_path(str(JOB))["CHECKS"])
def test_on_every_rank(found, ranks, check):
    assert not found[ranks][check], "\n".join(found[ranks][check])
