import re
import runpy
import sys
from pathlib import Path

import pytest

import graphc

ROOT = Path(__file__).parents[2]


@pytest.fixture
def run(monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "examples")  # as for a script, so that one can import another

    def printed(name, *arguments):
        graphc.random.seed(0)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
        output = capsys.readouterr().out
        assert ("No fallbacks." in output) != ("--eager" in arguments)
        return dict(re.findall(r"^(.+): (.+)$", output, re.MULTILINE))

    return printed
