import numpy as np
import pytest


def written(path, header, rows, delimiter=","):
    path.write_text("".join(delimiter.join(map(str, row)) + "\n" for row in [*header, *rows]))
    return path


def test_lightgcn_finds_the_rest_of_a_users_group(run, tmp_path):
    rows = [(f"u{user}", user % 10 * 20 + k, 1) for user in range(200) for k in range(20) if (user // 10 + k) % 3]
    file = written(tmp_path / "plays.tsv", [], rows, "\t")
    for arguments in ([file, "--header", "user", "item", "plays"], ["--rows", 8000]):
        assert float(run("lightgcn", *arguments, "--epochs", 15)["recall@20"]) > 0.5  # by chance, 0.1 at most


def test_sasrec_learns_which_item_follows(run, tmp_path):
    rows = [(user, f"i{(7 * user + time) % 500}", time) for user in range(1000) for time in range(3 + user % 6)]
    file = written(tmp_path / "events.csv", [("user", "item", "at")], np.random.default_rng(0).permutation(rows))
    assert float(run("sasrec", file, "--time", "at", "--length", 5, "--epochs", 20)["mrr@10"]) > 0.8
    assert float(run("sasrec", "--rows", 40_000, "--length", 5)["recall@10"]) > 0.5  # by chance, 0.02


@pytest.mark.parametrize("name", ["lightgcn", "sasrec"])
def test_too_small_a_file_ends_an_example_with_one_line(run, tmp_path, name):
    with pytest.raises(SystemExit, match="too few"):
        run(name, written(tmp_path / "one.csv", [("user", "item")], [(1, 2)]))
