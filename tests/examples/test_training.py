from pathlib import Path

import numpy as np
import pytest

import graphc

ROOT = Path(__file__).parents[2]


@pytest.fixture
def adult():
    folder = ROOT.parent / "shared/data/adult"
    if not folder.exists():
        pytest.skip("the public data sets are not beside the checkout")
    return folder / "a9a", folder / "a9a.t"


def test_the_factorization_machine_learns_generated_clicks(run):
    assert float(run("factorization_machine", "--rows", 20_000, "--features", 10_000)["AUC"]) > 0.7


def test_the_factorization_machine_learns_adult(run, adult):
    assert float(run("factorization_machine", adult[0], "--valid", adult[1])["AUC"]) >= 0.9


def test_logistic_regression_learns_generated_rows(run):
    assert float(run("logistic_regression", "--rows", 3000, "--features", 200)["auc"]) > 0.85


def test_logistic_regression_learns_adult_and_is_saved(run, adult, tmp_path):
    figures = run("logistic_regression", adult[0], "--valid", adult[1], "--features", 124, "--save", tmp_path / "lr")
    assert float(figures["accuracy"]) >= 0.848 and float(figures["auc"]) >= 0.9
    valid = graphc.io.LibSVMIter(adult[1], (124,), 256, binary_labels=True)
    assert f"{graphc.mod.Module.load(tmp_path / 'lr', 5).score(valid, 'auc')[0][1]:.4f}" == figures["auc"]


def test_matrix_factorization_beats_the_mean(run, tmp_path):
    rng = np.random.default_rng(0)
    ratings = 3 + np.outer(rng.normal(size=100), rng.normal(size=100))
    lines = (f"u{user},{item},{rating},0\n" for (user, item), rating in np.ndenumerate(ratings))
    (tmp_path / "ratings.csv").write_text("user,item,rating,time\n" + "".join(lines))
    for arguments in ([tmp_path / "ratings.csv"], ["--rows", 20_000]):
        figures = run("matrix_factorization", *arguments)
        assert float(figures["RMSE"]) < 0.6 * float(figures["RMSE of the mean"])


def test_wide_and_deep_learns_a_product_of_features(run):
    assert float(run("wide_and_deep", "--rows", 20_000)["AUC"]) > 0.8


def test_word2vec_puts_a_topics_words_together(run):
    neighbours = run("word2vec", "--epochs", 3, "--width", 16, "--words", "red", "whale")
    assert set(neighbours["red"].split()[:3]) == {"green", "blue", "yellow"} and neighbours["whale"] == "(too rare)"


def test_a_bad_file_ends_an_example_with_one_line(run, tmp_path):
    (tmp_path / "bad").write_text("1 1:1\n1 2;1\n")
    with pytest.raises(SystemExit, match="bad, line 2: '2;1'"):
        run("factorization_machine", tmp_path / "bad")
