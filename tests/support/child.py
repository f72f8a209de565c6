"""Runs code in a fresh interpreter, for what could crash one, or depends on how it was started."""

import inspect
import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]


def start(code, *, cwd=None, **environment):
    """Start `code`: source text, or a top-level function of a test file. A variable given as None is unset."""
    if callable(code):
        module = ".".join(Path(inspect.getfile(code)).relative_to(ROOT).with_suffix("").parts)
        source = f"import {module}; {module}.{code.__name__}()"
    else:
        source = textwrap.dedent(code)
    variables = os.environ | {"PYTHONPATH": str(ROOT)} | environment
    return subprocess.Popen(
        [sys.executable, "-X", "faulthandler", "-c", source],
        cwd=cwd,
        env={name: str(value) for name, value in variables.items() if value is not None},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process, timeout=600):
    """What the process printed. It has to end well."""
    try:
        output, errors = process.communicate(timeout=timeout)
    finally:
        process.kill()
    assert process.returncode == 0, f"exit status {process.returncode}\n{output}\n{errors}"
    return output


def run(code, **options):
    return finish(start(code, **options))
