"""The harness that compares graphc with its peers, as far as it runs without them."""

import importlib
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from benchmarks.peers import __main__ as command
from benchmarks.peers import environments, report, trial
from benchmarks.peers.libraries import importing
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


def library_row(name, **times):
    runs = {system: [ms and Result(ms, 2, [], peak_mb=10 * ms)] for system, ms in times.items()}
    return report.Row(Case("libraries", name, {}), runs)


def test_the_libraries_report_has_the_means_over_pytorch_as_shipped_and_at_its_fastest(capsys):
    rows = [
        library_row("torchfm.FM", shipped=40, tuned=10, compile=20, graphc=5),
        library_row("rechub.DIN", shipped=36, tuned=18, compile=16, graphc=2),
    ]
    report.print_table(rows)
    printed = capsys.readouterr().out
    assert "| `torchfm.FM` | 40.000 | 10.000 | 20.000 | 5.000 | 8.00 | 2.00 | 2.0 | 400 | 50 |" in printed
    assert "Geometric mean: 12.00x PyTorch as shipped, 4.00x its fastest form." in printed
    figures = report.as_json(rows)
    assert figures["speedup_over_shipped"] == {"torchfm.FM": 8, "rechub.DIN": 18}
    assert figures["peak_mb"]["rechub.DIN"]["graphc"] == 20


def test_a_library_model_that_graphc_fails_on_is_a_fault_and_leaves_no_mean(capsys):
    rows = [
        library_row("torchfm.FM", shipped=40, compile=None, graphc=5),
        library_row("rechub.DIN", shipped=36, compile=16, graphc=None),
    ]
    assert [row.faults() for row in rows] == [[], ["rechub.DIN: graphc failed"]]
    report.print_table(rows)
    printed = capsys.readouterr().out
    assert "Geometric mean:" not in printed
    assert not any(map(str.isdigit, next(line for line in printed.splitlines() if "Geometric mean" in line)))


def chosen(*arguments):
    parser = command._parser()
    return [case.name for case in command._cases(parser, parser.parse_args(arguments))]


def test_the_options_choose_the_libraries_models():
    main, others, every = (chosen("--suite", "libraries", "--corpus", part) for part in ("main", "others", "all"))
    assert (len(main), len(others)) == (24, 61)
    assert sorted(main + others) == sorted(every)
    assert chosen()[:25] == [*main, "linear"]
    assert chosen("dlrm", "*.MMOE") == ["rechub.MMOE", "deepctr.MMOE", "dlrm"]


def test_a_library_is_imported_without_the_real_requests(tmp_path, monkeypatch):
    real = object()
    monkeypatch.setitem(sys.modules, "requests", real)
    monkeypatch.delitem(sys.modules, "ray", raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "asks_on_import.py").write_text("import ray, requests\nrequests.get('latest version')\n")
    importing.load("asks_on_import")
    sys.modules.pop("asks_on_import").requests.get.assert_called_once()
    assert sys.modules["requests"] is real and "ray" not in sys.modules


def test_the_libraries_are_installed_once_and_without_their_dependencies(tmp_path, monkeypatch):
    commands = []

    def pip(words, **_):
        commands.append(words)
        Path(words[words.index("--target") + 1]).mkdir()
        return subprocess.CompletedProcess(words, 0)

    monkeypatch.setenv("GRAPHC_PEERS", str(tmp_path))
    monkeypatch.setattr(subprocess, "run", pip)
    monkeypatch.setitem(sys.modules, "pandas", None)
    (tmp_path / "modern").mkdir()
    (tmp_path / "modern/ready").touch()
    assert environments.library_paths() == environments.library_paths()
    assert [("recbole==1.2.1" in words, "--no-deps" in words, "pandas" in words) for words in commands] == [
        (True, True, False),
        (False, False, True),
    ]
