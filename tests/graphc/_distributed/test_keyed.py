from pathlib import Path

import pytest

from tests.support.mpi_jobs import assert_checks_pass, needs_mpi

pytestmark = needs_mpi


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.slow
def test_keyed_tables_on_ranks_match_one_process(ranks, tmp_path):
    assert_checks_pass(ranks, Path(__file__).with_name("keyed_job.py"), tmp_path)
