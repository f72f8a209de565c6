"""Installs the peers on first use, into virtual environments of their own, since MXNet needs an old NumPy."""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path

_PACKAGES = {
    "mxnet": ["mxnet==1.9.1", "numpy==1.23.5", "scipy<1.12"],
    "modern": ["torch==2.13.0", "fbgemm-gpu-cpu==1.8.0", "jax", "numba", "scipy"],
    "vowpalwabbit": ["vowpalwabbit"],
}


def home(environment: str) -> Path:
    """Where it is installed, or would be."""
    return Path(os.environ.get("GRAPHC_PEERS") or "~/.cache/graphc-peers").expanduser().absolute() / environment


def python(environment: str | None) -> str:
    """The interpreter of an environment. None is this one, which has graphc."""
    if environment is None:
        return sys.executable
    folder = home(environment)
    interpreter, packages = str(folder / "bin" / "python"), _PACKAGES[environment]
    if not (folder / "ready").exists():
        if environment == "mxnet" and sys.version_info >= (3, 12):
            sys.exit("MXNet needs a NumPy that stops at Python 3.11. Use that Python, or pass --skip mxnet.")
        print(f"Installing {', '.join(packages)} into {folder}", file=sys.stderr)
        for command in ([sys.executable, "-m", "venv", folder], [interpreter, "-m", "pip", "install", "-q", *packages]):
            if subprocess.run(command, stdout=sys.stderr).returncode:
                sys.exit(f"Could not install into {folder}. Pass --skip for the systems that need it.")
        (folder / "ready").touch()
    return interpreter
