import re
import runpy
import sys
from pathlib import Path

import pytest

import graphc

ROOT = Path(__file__).parents[2]


@pytest.fixture
def run(monkeypatch, capsys):
    def printed(name, *arguments):
        graphc.random.seed(0)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
        output = capsys.readouterr().out
        assert "No fallbacks." in output
        return dict(re.findall(r"^(.+): (.+)$", output, re.MULTILINE))

    return printed
