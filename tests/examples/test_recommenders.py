import sys

import numpy as np
import pytest

import graphc
from tests.support import child


def written(path, header, rows, delimiter=","):
    path.write_text("".join(delimiter.join(map(str, row)) + "\n" for row in [*header, *rows]))
    return path


@pytest.mark.slow
def test_lightgcn_finds_the_rest_of_a_users_group(run, tmp_path):
    rows = [(f"u{user}", user % 10 * 20 + k, 1) for user in range(200) for k in range(20) if (user // 10 + k) % 3]
    file = written(tmp_path / "plays.tsv", [], rows, "\t")
    for arguments in ([file, "--header", "user", "item", "plays"], ["--rows", 8000]):
        assert float(run("lightgcn", *arguments, "--epochs", 15)["recall@20"]) > 0.5  # by chance, 0.1 at most


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sasrec", "gru4rec"])
def test_a_model_of_histories_learns_which_item_follows(run, tmp_path, name):
    rows = [(user, f"i{(7 * user + time) % 500}", time) for user in range(1000) for time in range(3 + user % 6)]
    file = written(tmp_path / "events.csv", [("user", "item", "at")], np.random.default_rng(0).permutation(rows))
    assert float(run(name, file, "--time", "at", "--length", 5, "--epochs", 20)["mrr@10"]) > 0.8
    assert float(run(name, "--rows", 40_000, "--length", 5)["recall@10"]) > 0.5  # by chance, 0.02


@pytest.mark.parametrize("name", ["lightgcn", "sasrec", "gru4rec"])
def test_too_small_a_file_ends_an_example_with_one_line(run, tmp_path, name):
    with pytest.raises(SystemExit, match="too few"):
        run(name, written(tmp_path / "one.csv", [("user", "item")], [(1, 2)]))


@pytest.mark.slow
def test_deepfm_learns_a_raw_file_and_a_loaded_model_scores_it(run, tmp_path):
    rows = [((k % 4 + k % 5) % 2, f"site{k % 4}", 2**63 + k % 5, k % 3 or "") for k in range(4000)]
    file = written(tmp_path / "clicks.csv", [("label", "site", "app", "price")], rows)
    options = "--keys", "site", "app", "--numbers", "price", "--save", tmp_path / "model"
    assert run("deepfm", file, "--valid", file, *options).items() >= {("Keys", "9"), ("AUC", "1.0000")}
    scores = graphc.mod.Module.load(tmp_path / "model", 0).predict(file).asnumpy()
    labels = np.array([row[0] for row in rows], bool)
    assert scores[labels].min() > scores[~labels].max()
    assert float(run("deepfm", "--rows", 20_000)["AUC"]) > 0.75


@pytest.mark.slow
def test_a_librarys_model_learns_as_well_compiled_as_in_eager_pytorch(run, tmp_path):
    pytest.importorskip("torchfm.layer", reason="PyTorch and torchfm are not both installed")
    rows = [("yes" if (k % 4 + k % 5) % 2 else "no", f"site{k % 4}", k % 5) for k in range(4000)]
    file = written(tmp_path / "clicks.csv", [("label", "site", "app")], rows)
    assert run("pytorch_deepfm", file, file, "--keys", "site", "app", "--positive", "yes")["auc"] == "1.0000"
    with pytest.raises(SystemExit, match="one of --positive"):
        run("pytorch_deepfm", file, file, "--keys", "site", "app")
    compiled, eager = (float(run("pytorch_deepfm", "--rows", 20_000, *more)["auc"]) for more in ([], ["--eager"]))
    assert compiled > 0.75 and compiled == pytest.approx(eager, abs=0.02)


def test_a_missing_library_ends_its_example_with_one_line(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(SystemExit, match="torch is not installed.*pip install torch torchfm"):
        run("pytorch_deepfm")


@pytest.mark.slow
def test_two_towers_retrieve_a_users_genre(run, tmp_path):
    rows = [(f"u{user}", f"i{user % 30 * 10 + k}") for user in range(300) for k in range(10)]
    file = written(tmp_path / "pairs.csv", [("user", "item")], rows)
    assert float(run("two_tower", file, "--epochs", 10)["recall@20 on the training rows"]) > 0.8  # by chance, 0.07
    assert float(run("two_tower", "--rows", 20_000)["recall@20"]) > 0.5  # by chance, 0.02


@pytest.mark.slow
def test_the_lastfm_scripts_recommend_the_held_out_artists_in_a_new_process(tmp_path):
    plays = [(user, 1000 + user % 10 * 30 + k, 1) for user in range(200) for k in range(30)]
    held_out = set(map(tuple, np.random.default_rng(0).permutation(plays)[:1200].tolist()))
    train = written(tmp_path / "train.tsv", [], [row for row in plays if row not in held_out], "\t")
    test = written(tmp_path / "test.tsv", [], held_out, "\t")
    for name, arguments in (("train", [train, "towers"]), ("recommend", [train, "towers", test])):
        argv = [str(child.ROOT / f"examples/lastfm/{name}.py"), *map(str, arguments)]
        code = f"import runpy, sys; sys.argv = {argv}; runpy.run_path(sys.argv[0])"
        printed = child.run(code, cwd=tmp_path)
    assert float(printed.rpartition("recall@20: ")[2]) > 0.9  # by chance, 0.07
