from pathlib import Path

import pytest

from tests.support.mpi_jobs import assert_checks_pass, needs_mpi

pytestmark = needs_mpi
JOB = Path(__file__).with_name("module_job.py")


@pytest.mark.slow
def test_a_module_trains_and_saves_on_three_ranks_and_resumes_on_two(tmp_path):
    assert_checks_pass(3, JOB, tmp_path, ["fit_score_and_predict", "a_file_for_each_rank", "no_rank_holds"])
    assert_checks_pass(2, JOB, tmp_path)
