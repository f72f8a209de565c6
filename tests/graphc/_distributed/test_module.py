import runpy
from pathlib import Path

import pytest

from tests.support.mpi_jobs import failures, needs_mpi

pytestmark = needs_mpi
JOB = Path(__file__).with_name("module_job.py")
ALL = list(runpy.run_path(str(JOB))["CHECKS"])
ON_BOTH = ("fit_score_and_predict", "a_file_for_each_rank", "no_rank_holds")
CHECKS = {3: [name for name in ALL if any(word in name for word in ON_BOTH)], 2: ALL}


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    """The job of two ranks resumes the checkpoint that the job of three leaves."""
    folder = tmp_path_factory.mktemp("job")
    return {ranks: failures(ranks, JOB, folder, names) for ranks, names in CHECKS.items()}


@pytest.mark.xdist_group("module")
@pytest.mark.parametrize(("ranks", "check"), [(ranks, name) for ranks, names in CHECKS.items() for name in names])
def test_on_every_rank(found, ranks, check):
    assert not found[ranks][check], "\n".join(found[ranks][check])
