import runpy
from pathlib import Path

import pytest

from tests.support.mpi_jobs import failures, needs_mpi

pytestmark = needs_mpi
JOB = Path(__file__).with_name("training_job.py")
ALL = list(runpy.run_path(str(JOB))["CHECKS"])
ON_BOTH = ("sgd", "global_norm", "factorization_machine", "bad_input", "distinct_id")
CHECKS = {3: ALL, 2: [name for name in ALL if any(word in name for word in ON_BOTH)]}


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    return {ranks: failures(ranks, JOB, tmp_path_factory.mktemp("job"), names) for ranks, names in CHECKS.items()}


@pytest.mark.xdist_group("training")
@pytest.mark.parametrize(("ranks", "check"), [(ranks, name) for ranks, names in CHECKS.items() for name in names])
def test_on_every_rank(found, ranks, check):
    assert not found[ranks][check], "\n".join(found[ranks][check])
