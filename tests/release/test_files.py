"""Files that the release wrote open whole, and training goes on from them as it did in the release."""

import json
import re

import numpy as np
import pytest

import graphc
from graphc import nd, sym
from tests.release import samples
from tests.release.pinned import FILES, RESULTS, assert_same
from tests.support.mpi_jobs import mpiexec, needs_mpi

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
def test_training_resumes_as_if_the_release_had_never_stopped(name):
    assert_same(samples.resumed(CHECKPOINTS / name, name), RESULTS[f"resumed {name}"])


@pytest.mark.filterwarnings("ignore:the module has an optimizer already")
def test_training_resumes_from_separate_files_of_parameters_and_states():
    found = samples.resumed_from_separate_files(CHECKPOINTS / "separate.params", CHECKPOINTS / "separate.states")
    assert_same(found, RESULTS["resumed adam"])


def test_a_checkpoint_of_two_ranks_resumes_in_one_process():
    assert_same(samples.resumed(CHECKPOINTS / "ranks", "adam"), RESULTS["resumed ranks"])


@needs_mpi
def test_a_checkpoint_of_two_ranks_resumes_on_two_ranks():
    code = """if True:
        import json
        from mpi4py import MPI
        import graphc
        from tests.release import samples
        from tests.release.pinned import FILES, RESULTS, assert_same

        comm = MPI.COMM_WORLD
        found = samples.resumed(FILES / "checkpoints/ranks", "adam", comm)
        assert_same(found, RESULTS["resumed on two ranks"][comm.rank])
        exe = samples.trained("adam", comm).executor
        keys = json.loads((FILES / "sharded.json").read_text())[0].keys()
        assert keys <= json.loads(exe.explain().to_json())["sharding"][0].keys()
    """
    job = mpiexec(2, "-m", "mpi4py", "-c", code)
    assert job.returncode == 0, job.stdout


def keys_and_types(document, path=""):
    if isinstance(document, dict):
        return {found for key, item in document.items() for found in keys_and_types(item, f"{path}.{key}")}
    if isinstance(document, list):
        return {f"{path}: list"}.union(*(keys_and_types(item, f"{path}[]") for item in document))
    return {f"{path}: {type(document).__name__}"}


@pytest.mark.parametrize("name", ["report", "explanation", "profile"])
def test_a_reader_of_the_releases_json_finds_the_same_version_keys_and_types(name):
    released = json.loads((FILES / f"{name}.json").read_text())
    today = json.loads(samples.documents()[name].to_json())
    assert today["version"] == released["version"]
    assert keys_and_types(released) - keys_and_types(today) == set()


def test_no_file_names_an_absolute_path():
    absolute = re.compile(rb"(?<![\w/+.])/[\w.-]{2,}/[\w.-]+")
    found = {path.name: absolute.findall(path.read_bytes()) for path in FILES.rglob("*") if path.is_file()}
    assert "symbol.json" in found
    assert {name: paths for name, paths in found.items() if paths} == {}
