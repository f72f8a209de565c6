"""The graphs and the columns that 0.3.0 was the first to write open whole, and give the release's results."""

from graphc import sym
from tests.release.pinned import V0_3_0, assert_same
from tests.release.v0_2_0.samples import BLOCK_IDS, loaded
from tests.release.v0_3_0 import samples

FILES, RESULTS = V0_3_0.files, V0_3_0.results


def test_a_symbol_with_loops_and_windows_keeps_its_results():
    assert_same(samples.evaluated(sym.load(FILES / "sequences.json")), RESULTS["sequences"])


def test_an_exported_recurrent_block_predicts_the_same():
    assert_same(loaded(FILES / "blocks/sequences", 1).predict(BLOCK_IDS), RESULTS["sequence block predicts"])


def test_a_model_with_lists_and_both_versions_of_the_hash_predicts_the_same():
    assert_same(loaded(FILES / "checkpoints/lists", 1).predict(samples.list_frame()), RESULTS["predicted lists"])
