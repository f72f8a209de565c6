import json
import subprocess
import sys
from pathlib import Path

import pytest

import graphc
from graphc import sym
from graphc.__main__ import main

MODEL = """\
from graphc import sym
print("loading")
data = sym.Variable("data")
net = sym.FullyConnected(data + 1, num_hidden=2, name="fc")
def bag():
    return sym.Variable("w", shape=(100, 2))[data]
def penalised():
    w = sym.Variable("w", shape=(100, 2))
    return sym.MakeLoss(w[data].sum() + sym.square(w).sum())
if __name__ == "__main__":
    raise SystemExit("training")
"""
NET = ["explain", "model.py:net", "--shape", "data=32,100"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.py").write_text(MODEL)


def test_strict_exits_with_1_only_on_a_fallback(capsys):
    assert main([*NET, "--strict"]) == 0
    assert main([*NET, "--stype", "data=csr"]) == 0
    capsys.readouterr()
    assert main([*NET, "--stype", "data=csr", "--strict"]) == 1
    text = capsys.readouterr().out
    assert "model.py:4  net = sym.FullyConnected(data + 1" in text and "\x1b" not in text
    assert main([*NET, "--stype", "data=csr", "--strict", "-o", "out.json"]) == 1
    assert "model.py:4" in capsys.readouterr().err


def test_a_table_scan_exits_with_1_only_if_asked(capsys):
    penalised = ["explain", "model.py:penalised", "--shape", "data=8"]
    assert main([*penalised, "--strict"]) == main([*penalised, "--table-scans", "report"]) == 0
    assert "Table scans" in capsys.readouterr().out
    assert main([*penalised, "--table-scans", "error", "-o", "out.json"]) == 1
    assert "scans w, of length 100" in capsys.readouterr().err
    assert [scan["table"] for scan in json.loads(Path("out.json").read_text())["table_scans"]] == ["w"]
    assert main([*NET, "--stype", "data=csr", "--table-scans", "error"]) == 0
    assert main([*penalised, "--table-scans", "warn"]) == 2


def test_a_function_is_called_and_the_optimizer_takes_settings():
    bag = ["explain", "model.py:bag", "--shape", "data=8", "--strict", "--optimizer"]
    assert main([*bag, "rmsprop"]) == 1
    assert main([*bag, "rmsprop,lazy_update=True"]) == 0


@pytest.mark.parametrize(
    ("option", "wanted"), [("null", set()), ("fc_bias=add", {"fc_bias"}), ("write", {"data", "fc_bias", "fc_weight"})]
)
def test_json_is_alone_on_the_output_and_follows_grad_req(option, wanted, capsys):
    assert main([*NET, "--format", "json", "--grad-req", option, "--dtype", "data=float64"]) == 0
    values = {value["name"]: value for value in json.loads(capsys.readouterr().out)["values"]}
    assert {name for name in ("data", "fc_bias", "fc_weight") if f"grad({name})" in values} == wanted
    assert values["fc_weight"]["nbytes"] == 1600


@pytest.mark.parametrize(("name", "start"), [("a.html", "<!doctype"), ("a.dot", "digraph"), ("a.svg", "<svg")])
def test_the_extension_picks_the_format(name, start):
    assert main([*NET, "-o", name]) == 0 and Path(name).read_text().startswith(start)


def test_a_saved_symbol_cites_the_line_that_made_it(capsys):
    sym.exp(sym.Variable("x", stype="csr")).save("net.json")
    assert main(["explain", "net.json", "--shape", "x=2,3", "--strict"]) == 1
    assert f"{__file__}:" in capsys.readouterr().out


def test_a_file_of_mxnets_is_cited_itself(capsys):
    nodes = [{"op": "null", "name": "x", "inputs": []}, {"op": "exp", "name": "e", "inputs": [[0, 0, 0]]}]
    Path("old.json").write_text(json.dumps({"nodes": nodes, "heads": [[1, 0, 0]]}))
    assert main(["explain", "old.json", "--shape", "x=2,3", "--stype", "x=csr", "--format", "json"]) == 0
    assert json.loads(capsys.readouterr().out)["fallbacks"][0]["location"] == "old.json:0"


def test_a_terminal_gets_colour_unless_it_declines(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    for declined in ("", "1"):
        monkeypatch.setenv("NO_COLOR", declined)
        main(NET)
        assert ("\x1b[" in capsys.readouterr().out) == (not declined)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "required"),
        (["explain", "absent.json"], "cannot read absent.json"),
        (["explain", "absent.py:net"], "cannot read absent.py"),
        (["explain", "model.py"], "model.py:net"),
        (["explain", "model.py:nett"], "Did you mean 'net'"),
        (["explain", "model.py:sym"], "expected a symbol"),
        (["explain", "model.py:net"], "no shape"),
        (["explain", "raises.py:net"], "raises.py:2: ValueError: one two"),
        (["explain", "exits.py:net"], "SystemExit"),
        (["explain", "torn.py:net"], "SyntaxError"),
        (["explain", "torn.json"], "not valid JSON"),
        ([*NET, "--shape", "data=3,x"], "data=32,100"),
        ([*NET, "--shape", "data=-3,4"], "data"),
        ([*NET, "--shape", "dta=3,4"], "dta"),
        ([*NET, "--stype", "data=coo"], "coo"),
        ([*NET, "--stype", "csr"], "NAME=VALUE"),
        ([*NET, "--grad-req", "maybe"], "maybe"),
        ([*NET, "--grad-req", "add", "--grad-req", "data=null"], "not both"),
        ([*NET, "--optimizer", "adm"], "adm"),
        ([*NET, "--optimizer", "sgd,momentm=1"], "momentm"),
        ([*NET, "--optimizer", "sgd,momentum=much"], "momentum=0.9"),
        ([*NET, "--format", "pdf"], "pdf"),
        ([*NET, "-o", "absent/report.txt"], "cannot write"),
    ],
)
def test_bad_input_exits_with_2_and_one_line(arguments, cause, capsys):
    scripts = {"raises.py": "\nraise ValueError('one\\ntwo')", "exits.py": "raise SystemExit", "torn.py": "net = ("}
    for name, text in (scripts | {"torn.json": "{"}).items():
        Path(name).write_text(text)
    assert main(arguments) == 2
    out, err = capsys.readouterr()
    [line] = err.removeprefix("loading\n").splitlines()
    assert not out and line.startswith("graphc: ") and cause in line


@pytest.mark.parametrize(("arguments", "text"), [(["--version"], graphc.__version__), (["explain", "-h"], "--strict")])
def test_version_and_help_exit_with_0(arguments, text, capsys):
    with pytest.raises(SystemExit, match="0"):
        main(arguments)
    assert text in capsys.readouterr().out


def test_python_m_graphc_gives_the_status():
    done = subprocess.run(
        [sys.executable, "-m", "graphc", *NET, "--stype", "data=csr", "--strict"], capture_output=True
    )
    assert done.returncode == 1 and b"1 fallback" in done.stdout and done.stderr == b"loading\n"
