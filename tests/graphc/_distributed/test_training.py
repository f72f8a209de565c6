from pathlib import Path

import pytest

from tests.support.mpi_jobs import assert_checks_pass, needs_mpi

pytestmark = needs_mpi
JOB = Path(__file__).with_name("training_job.py")


@pytest.mark.slow
def test_three_ranks_pass_every_check_of_steps_and_predictions(tmp_path):
    assert_checks_pass(3, JOB, tmp_path)


def test_two_ranks_match_one_process_and_fail_together(tmp_path):
    assert_checks_pass(2, JOB, tmp_path, ["sgd", "global_norm", "factorization_machine", "bad_input", "distinct_id"])
