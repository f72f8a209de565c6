"""Files of 0.2.0 and later open whole, predict the same, and training goes on from them as it did in the release."""

import shutil

import pyarrow as pa
import pytest

import graphc
from graphc import io, nd, sym
from tests.release.pinned import RELEASES, V0_2_0, assert_same
from tests.release.v0_2_0 import samples
from tests.release.v0_2_0.samples import loaded, plain
from tests.support.mpi_jobs import mpiexec, needs_mpi

pytestmark = pytest.mark.parametrize("release", RELEASES[1:], ids=lambda release: release.version)


def resumable(release, name, epoch):
    return loaded(release.checkpoints / name, epoch, load_optimizer_states=True)


def test_a_symbol_with_masks_keeps_its_results_and_their_dtypes(release):
    assert_same(samples.evaluated(sym.load(release.files / "symbol.json")), release.results["symbol"])


@pytest.mark.parametrize("name", samples.SETTINGS)
def test_training_resumes_with_the_optimizer_that_the_states_describe(release, name):
    given = {"optimizer": samples.own_schedule()} if name == "own" else {}
    assert_same(
        samples.fit_clicks(resumable(release, name, 1), 1, **given).get_params(), release.results[f"resumed {name}"]
    )


@pytest.mark.parametrize("day", [1, 2, 3])
@pytest.mark.parametrize("name", ["keyed", "tall"])
@pytest.mark.sampled(2)
def test_each_checkpoint_in_a_chain_of_changes_holds_its_rows_predicts_and_resumes(release, name, day):
    module = resumable(release, name, day)
    assert samples.stored_rows(module) == release.results[f"{name} {day}"]
    assert_same(samples.stored_rows(samples.next_day(module, day)), release.results[f"{name} {day + 1}"])
    assert_same(
        samples.predicted_for_keys(loaded(release.checkpoints / name, day)),
        release.results[f"{name} {day} predicts"],
    )


@pytest.mark.parametrize("name", ["keyed", "tall"])
def test_todays_changes_can_build_on_the_releases_chain(release, name, tmp_path):
    for path in release.checkpoints.glob(f"{name}-*"):
        if "0003" not in path.name:
            shutil.copy(path, tmp_path)
    module = samples.next_day(loaded(tmp_path / name, 2, load_optimizer_states=True), 2)
    module.save_checkpoint(tmp_path / name, 3, save_optimizer_states=True, since=2)
    module = samples.next_day(loaded(tmp_path / name, 3, load_optimizer_states=True), 3)
    assert_same(samples.stored_rows(module), release.results[f"{name} 4"])


def test_keyed_tables_load_as_arrays(release):
    assert plain(nd.load(release.files / "keyed.arrays")) == release.results["keyed 3"]
    assert plain(graphc.model.load_params(release.checkpoints / "keyed", 3)[0]) == release.results["keyed 3"]


def test_keyed_tables_resume_from_separate_files_of_parameters_and_states(release):
    graphc.random.seed(1)
    module = graphc.mod.Module(samples.keyed_model(), ["keys"], ["click"])
    module.bind([io.DataDesc("keys", (4,), "int64")], [("click", (4, 1))])
    module.load_params(release.checkpoints / "separate.params")
    module.init_optimizer(optimizer=graphc.optimizer.Adam(learning_rate=0.05, epsilon=1e-3))
    module.load_optimizer_states(release.checkpoints / "separate.states")
    assert_same(samples.stored_rows(samples.next_day(module, 3)), release.results["keyed 4"])


def test_keyed_tables_of_two_ranks_resume_in_one_process(release):
    assert_same(
        samples.stored_rows(samples.fit_day(resumable(release, "ranks", 1), 1)), release.results["resumed ranks"]
    )


@needs_mpi
@pytest.mark.slow
def test_keyed_tables_of_two_ranks_resume_on_two_ranks(release):
    code = f"""if True:
        from mpi4py import MPI
        from tests.release.test_checkpoints import RELEASES, assert_same, samples

        comm, release = MPI.COMM_WORLD, RELEASES[{RELEASES.index(release)}]
        module = samples.loaded(release.checkpoints / "ranks", 1, load_optimizer_states=True, comm=comm)
        rows = samples.stored_rows(samples.fit_day(module, 1, comm))
        assert_same(rows, release.results["resumed on two ranks"][comm.rank])
    """
    job = mpiexec(2, "-m", "mpi4py", "-c", code)
    assert job.returncode == 0, job.stdout


def test_saved_columns_give_a_value_of_every_type_the_key_that_it_had(release):
    saved = loaded(release.checkpoints / "key", 1).columns["item"]
    # Since 0.3.0, a model that was trained on text refuses most other types. The pickle of Keys pins their keys.
    for name in samples.VALUES if release is V0_2_0 else ["string"]:
        keys = samples.encoded(pa.table({"item": samples.VALUES[name]}), {"item": saved})
        assert keys == release.results["Keys"][name]


def test_saved_columns_encode_a_file_and_a_frame_as_they_did(release):
    columns = loaded(release.checkpoints / "columns", 1).columns
    assert (
        samples.encoded(release.files / "rows.txt", columns, **samples.TEXT_OPTIONS) == release.results["encoded file"]
    )
    assert samples.encoded(release.samples.frame(), columns) == release.results["columns"]


def test_a_model_with_columns_predicts_the_same_from_a_raw_file_and_a_frame(release):
    assert_same(
        loaded(release.checkpoints / "columns", 1).predict(release.files / "rows.txt"),
        release.results["predicted file"],
    )
    assert_same(
        loaded(release.checkpoints / "columns", 1).predict(release.samples.frame()), release.results["predicted frame"]
    )


@pytest.mark.parametrize("descriptions", ["saved", "written again"])
@pytest.mark.slow
def test_a_model_with_columns_resumes_with_its_keys_and_its_padding(release, descriptions):
    module = resumable(release, "columns", 1)
    samples.fit_rows(
        module, release.files / "rows.txt", module.columns if descriptions == "saved" else samples.columns(), 1
    )
    assert_same(samples.stored_rows(module), release.results["resumed columns"])


def test_a_model_with_columns_keeps_its_keys_when_it_is_saved_again(release, tmp_path):
    loaded(release.checkpoints / "columns", 1).save_checkpoint(tmp_path / "again", 1)
    assert_same(loaded(tmp_path / "again", 1).predict(release.files / "rows.txt"), release.results["predicted file"])


@pytest.mark.parametrize("dtype", ["int8", "float16"])
def test_a_quantized_model_keeps_its_bytes_and_its_predictions(release, dtype):
    module = loaded(release.checkpoints / dtype, 0)
    assert plain(module.get_params()) == release.results[dtype]["parameters"]
    assert_same(module.predict(samples.table_inputs()), release.results[dtype]["predictions"])


@pytest.mark.parametrize("name", samples.TRAINERS)
@pytest.mark.sampled(3)
def test_a_block_and_its_trainer_resume(release, name):
    block = samples.new_block(1)
    block.load_parameters(release.files / f"blocks/{name}.params")
    assert samples.block_parameters(block) == release.results[f"block {name}"]
    trainer = samples.new_trainer(block, name)
    trainer.load_states(release.files / f"blocks/{name}.states")
    assert_same(samples.stepped(block, trainer, [3, 4]), release.results[f"resumed block {name}"])


def test_a_blocks_collected_parameters_load_and_predict_the_same(release):
    block = samples.new_block(1)
    block.collect_params().load(release.files / "blocks/collected.params")
    assert_same(samples.block_predictions(block), release.results["block predicts"])


def test_an_exported_block_predicts_the_same_as_a_module(release):
    assert_same(
        loaded(release.files / "blocks/exported", 1).predict(samples.BLOCK_IDS), release.results["block predicts"]
    )
