"""Files that 0.2.0 wrote open whole, predict the same, and training goes on from them as it did in the release."""

import shutil

import pytest

import graphc
from graphc import io, nd, sym
from tests.release.pinned import V0_2_0, assert_same
from tests.release.v0_2_0 import samples
from tests.release.v0_2_0.samples import loaded, plain
from tests.support.mpi_jobs import mpiexec, needs_mpi

FILES, RESULTS = V0_2_0.files, V0_2_0.results
CHECKPOINTS, BLOCKS, ROWS = FILES / "checkpoints", FILES / "blocks", FILES / "rows.txt"


def resumable(name, epoch):
    return loaded(CHECKPOINTS / name, epoch, load_optimizer_states=True)


def test_a_symbol_with_masks_keeps_its_results_and_their_dtypes():
    assert_same(samples.evaluated(sym.load(FILES / "symbol.json")), RESULTS["symbol"])


@pytest.mark.parametrize("name", samples.SETTINGS)
def test_training_resumes_with_the_optimizer_that_the_states_describe(name):
    given = {"optimizer": samples.own_schedule()} if name == "own" else {}
    assert_same(samples.fit_clicks(resumable(name, 1), 1, **given).get_params(), RESULTS[f"resumed {name}"])


@pytest.mark.parametrize("day", [1, 2, 3])
@pytest.mark.parametrize("name", ["keyed", "tall"])
@pytest.mark.sampled(2)
def test_each_checkpoint_in_a_chain_of_changes_holds_its_rows_predicts_and_resumes(name, day):
    module = resumable(name, day)
    assert samples.stored_rows(module) == RESULTS[f"{name} {day}"]
    assert_same(samples.stored_rows(samples.next_day(module, day)), RESULTS[f"{name} {day + 1}"])
    assert_same(samples.predicted_for_keys(loaded(CHECKPOINTS / name, day)), RESULTS[f"{name} {day} predicts"])


@pytest.mark.parametrize("name", ["keyed", "tall"])
def test_todays_changes_can_build_on_the_releases_chain(name, tmp_path):
    for path in CHECKPOINTS.glob(f"{name}-*"):
        if "0003" not in path.name:
            shutil.copy(path, tmp_path)
    module = samples.next_day(loaded(tmp_path / name, 2, load_optimizer_states=True), 2)
    module.save_checkpoint(tmp_path / name, 3, save_optimizer_states=True, since=2)
    module = samples.next_day(loaded(tmp_path / name, 3, load_optimizer_states=True), 3)
    assert_same(samples.stored_rows(module), RESULTS[f"{name} 4"])


def test_keyed_tables_load_as_arrays():
    assert plain(nd.load(FILES / "keyed.arrays")) == RESULTS["keyed 3"]
    assert plain(graphc.model.load_params(CHECKPOINTS / "keyed", 3)[0]) == RESULTS["keyed 3"]


def test_keyed_tables_resume_from_separate_files_of_parameters_and_states():
    graphc.random.seed(1)
    module = graphc.mod.Module(samples.keyed_model(), ["keys"], ["click"])
    module.bind([io.DataDesc("keys", (4,), "int64")], [("click", (4, 1))])
    module.load_params(CHECKPOINTS / "separate.params")
    module.init_optimizer(optimizer=graphc.optimizer.Adam(learning_rate=0.05, epsilon=1e-3))
    module.load_optimizer_states(CHECKPOINTS / "separate.states")
    assert_same(samples.stored_rows(samples.next_day(module, 3)), RESULTS["keyed 4"])


def test_keyed_tables_of_two_ranks_resume_in_one_process():
    assert_same(samples.stored_rows(samples.fit_day(resumable("ranks", 1), 1)), RESULTS["resumed ranks"])


@needs_mpi
@pytest.mark.slow
def test_keyed_tables_of_two_ranks_resume_on_two_ranks():
    code = """if True:
        from mpi4py import MPI
        from tests.release.v0_2_0.test_files import CHECKPOINTS, RESULTS, assert_same, samples

        comm = MPI.COMM_WORLD
        module = samples.loaded(CHECKPOINTS / "ranks", 1, load_optimizer_states=True, comm=comm)
        assert_same(samples.stored_rows(samples.fit_day(module, 1, comm)), RESULTS["resumed on two ranks"][comm.rank])
    """
    job = mpiexec(2, "-m", "mpi4py", "-c", code)
    assert job.returncode == 0, job.stdout


def test_saved_columns_give_a_value_of_every_type_the_key_that_it_had():
    assert samples.keys_by_type(loaded(CHECKPOINTS / "key", 1).columns["item"]) == RESULTS["Keys"]


def test_saved_columns_encode_a_file_and_a_frame_as_they_did():
    columns = loaded(CHECKPOINTS / "columns", 1).columns
    assert samples.encoded(ROWS, columns, **samples.TEXT_OPTIONS) == RESULTS["encoded file"]
    assert samples.encoded(samples.frame(), columns) == RESULTS["columns"]


def test_a_model_with_columns_predicts_the_same_from_a_raw_file_and_a_frame():
    assert_same(loaded(CHECKPOINTS / "columns", 1).predict(ROWS), RESULTS["predicted file"])
    assert_same(loaded(CHECKPOINTS / "columns", 1).predict(samples.frame()), RESULTS["predicted frame"])


@pytest.mark.parametrize("descriptions", ["saved", "written again"])
@pytest.mark.slow
def test_a_model_with_columns_resumes_with_its_keys_and_its_padding(descriptions):
    module = resumable("columns", 1)
    samples.fit_rows(module, ROWS, module.columns if descriptions == "saved" else samples.columns(), 1)
    assert_same(samples.stored_rows(module), RESULTS["resumed columns"])


def test_a_model_with_columns_keeps_its_keys_when_it_is_saved_again(tmp_path):
    loaded(CHECKPOINTS / "columns", 1).save_checkpoint(tmp_path / "again", 1)
    assert_same(loaded(tmp_path / "again", 1).predict(ROWS), RESULTS["predicted file"])


@pytest.mark.parametrize("dtype", ["int8", "float16"])
def test_a_quantized_model_keeps_its_bytes_and_its_predictions(dtype):
    module = loaded(CHECKPOINTS / dtype, 0)
    assert plain(module.get_params()) == RESULTS[dtype]["parameters"]
    assert_same(module.predict(samples.table_inputs()), RESULTS[dtype]["predictions"])


@pytest.mark.parametrize("name", samples.TRAINERS)
@pytest.mark.sampled(3)
def test_a_block_and_its_trainer_resume(name):
    block = samples.new_block(1)
    block.load_parameters(BLOCKS / f"{name}.params")
    assert samples.block_parameters(block) == RESULTS[f"block {name}"]
    trainer = samples.new_trainer(block, name)
    trainer.load_states(BLOCKS / f"{name}.states")
    assert_same(samples.stepped(block, trainer, [3, 4]), RESULTS[f"resumed block {name}"])


def test_a_blocks_collected_parameters_load_and_predict_the_same():
    block = samples.new_block(1)
    block.collect_params().load(BLOCKS / "collected.params")
    assert_same(samples.block_predictions(block), RESULTS["block predicts"])


def test_an_exported_block_predicts_the_same_as_a_module():
    assert_same(loaded(BLOCKS / "exported", 1).predict(samples.BLOCK_IDS), RESULTS["block predicts"])
