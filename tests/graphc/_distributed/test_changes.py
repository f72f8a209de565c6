from pathlib import Path

import pytest

from tests.support.mpi_jobs import assert_checks_pass, needs_mpi

pytestmark = [needs_mpi, pytest.mark.slow]


@pytest.mark.parametrize("ranks", [1, 3])
def test_ranks_save_and_load_the_changes(ranks, tmp_path):
    assert_checks_pass(ranks, Path(__file__).with_name("changes_job.py"), tmp_path)
