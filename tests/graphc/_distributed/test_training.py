import runpy
from pathlib import Path

import pytest

from tests.support.mpi_jobs import failures, needs_mpi

pytestmark = needs_mpi
JOB = Path(__file__).with_name("training_job.py")


@pytest.fixture(scope="module", params=[2, 3], ids="{} ranks".format)
def found(request, tmp_path_factory):
    return failures(request.param, JOB, tmp_path_factory.mktemp("job"))


@pytest.mark.xdist_group("training")
@pytest.mark.parametrize("check", runpy.run_path(str(JOB))["CHECKS"])
def test_on_every_rank(found, check):
    assert not found[check], "\n".join(found[check])
