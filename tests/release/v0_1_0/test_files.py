"""Files that 0.1.0 wrote open whole, and training goes on from them as it did in the release."""

import numpy as np
import pytest

import graphc
from graphc import nd, sym
from tests.release.pinned import V0_1_0, assert_same
from tests.release.v0_1_0 import samples
from tests.support.mpi_jobs import mpiexec, needs_mpi

FILES, RESULTS = V0_1_0.files, V0_1_0.results
CHECKPOINTS = FILES / "checkpoints"


def test_a_dict_and_a_list_of_arrays_keep_their_names_order_types_and_stored_parts():
    named, listed = nd.load(FILES / "dict.arrays"), nd.load(FILES / "list.arrays")
    assert list(samples.plain(named).items()) == list(RESULTS["arrays"].items())
    assert samples.plain(listed) == list(RESULTS["arrays"].values())


@pytest.mark.parametrize("stype", samples.STYPES)
def test_a_single_array_loads(stype):
    [array] = nd.load(FILES / f"{stype}.arrays")
    assert (array.stype, array.dtype) == (stype, "float32")
    np.testing.assert_array_equal(array.asnumpy(), samples.MATRIX)


def test_a_symbol_keeps_its_settings_lines_and_results():
    assert_same(samples.evaluated(sym.load(FILES / "symbol.json")), RESULTS["symbol"])


@pytest.mark.parametrize(("prefix", "run"), [("adam", "adam"), ("plain", "adam"), ("ranks", "ranks")])
def test_a_checkpoint_holds_the_parameters_that_were_saved(prefix, run):
    symbol, *parameters = graphc.model.load_checkpoint(CHECKPOINTS / prefix, 1)
    assert symbol.list_arguments() == samples.click_model().list_arguments()
    assert samples.plain(parameters) == RESULTS[f"saved {run}"]


@pytest.mark.parametrize("name", samples.OPTIMIZERS)
@pytest.mark.sampled(3)
def test_training_resumes_as_if_the_release_had_never_stopped(name):
    assert_same(samples.resumed(CHECKPOINTS / name, name), RESULTS[f"resumed {name}"])


@pytest.mark.filterwarnings("ignore:the module has an optimizer already")
def test_training_resumes_from_separate_files_of_parameters_and_states():
    found = samples.resumed_from_separate_files(CHECKPOINTS / "separate.params", CHECKPOINTS / "separate.states")
    assert_same(found, RESULTS["resumed adam"])


def test_a_checkpoint_of_two_ranks_resumes_in_one_process():
    assert_same(samples.resumed(CHECKPOINTS / "ranks", "adam"), RESULTS["resumed ranks"])


@needs_mpi
@pytest.mark.slow
def test_a_checkpoint_of_two_ranks_resumes_on_two_ranks():
    code = """if True:
        import json
        from mpi4py import MPI
        import graphc
        from tests.release.v0_1_0.test_files import FILES, RESULTS, assert_same, samples

        comm = MPI.COMM_WORLD
        found = samples.resumed(FILES / "checkpoints/ranks", "adam", comm)
        assert_same(found, RESULTS["resumed on two ranks"][comm.rank])
        exe = samples.trained("adam", comm).executor
        keys = json.loads((FILES / "sharded.json").read_text())[0].keys()
        assert keys <= json.loads(exe.explain().to_json())["sharding"][0].keys()
    """
    job = mpiexec(2, "-m", "mpi4py", "-c", code)
    assert job.returncode == 0, job.stdout
