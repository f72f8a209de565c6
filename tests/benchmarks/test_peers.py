"""The harness that compares graphc with its peers, as far as it runs without them."""

import importlib
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from benchmarks.peers import report, trial
from benchmarks.peers.trial import Case, Result
from benchmarks.peers.zoo import data, floors, with_graphc
from benchmarks.peers.zoo.models import MODELS


def small(name):
    m = MODELS[name]
    return replace(m, batch=3, tables={table: (1, width) for table, (_, width) in m.tables.items()})


def test_a_trial_starts_without_graphc():
    script = "import sys; sys.modules['graphc'] = None; import benchmarks.peers.trial"
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2], check=True)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_gives_one_loss_for_each_example(name):
    m = small(name)
    assert with_graphc.symbol(m).infer_shape(**m.shapes())[1] == [(3,)]


def test_the_floor_counts_the_products_that_gradients_need_and_the_touched_weights():
    dlrm = data.make(small("dlrm"))
    on_inputs, on_weights = 13 * 64, 64 * 16 + 745 * 128 + 128 * 64 + 64
    assert floors.operations(dlrm) == 3 * (4 * on_inputs + 6 * (on_weights + 27 * 27 * 16))
    biases, one_row = 64 + 16 + 128 + 64 + 1, 16
    assert floors.bytes_moved(dlrm) == 16 * (on_inputs + on_weights + biases + one_row)


def row(**runs):
    return report.Row(Case("lookups", "fm", {}), runs)


def test_the_speedup_is_of_medians_over_the_fastest_peer():
    times = {"torch": [8, 90, 9], "jax": [1, 12, 12], "by_hand": [1, 1, 1], "graphc": [3, 2, 50]}
    assert row(**{name: [Result(ms, 1, [0.5]) for ms in its] for name, its in times.items()}).speedup() == 3


def test_a_failure_or_a_disagreement_in_any_run_is_a_fault():
    right = Result(1, 1, [0.5])
    assert row(jax=[right], mxnet=[None], graphc=[right]).faults() == []
    assert row(jax=[right], graphc=[right, None]).faults() == ["fm: graphc failed"]
    for wrong in (0.51, float("nan")):
        assert row(jax=[right], graphc=[right, Result(1, 1, [wrong])]).faults() == ["fm: graphc disagrees with jax"]


def test_a_file_of_models_can_be_imported_by_its_name(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "more_models", None)
    (tmp_path / "mine.py").write_text("def net(): pass\n")
    trial.import_models(str(tmp_path / "mine.py"))
    net = sys.modules["more_models"].net
    assert importlib.import_module(net.__module__).net is net
