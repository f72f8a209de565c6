"""Installs the peers on first use, into virtual environments of their own, since MXNet needs an old NumPy."""

from __future__ import annotations

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

_PACKAGES = {
    "mxnet": ["mxnet==1.9.1", "numpy==1.23.5", "scipy<1.12"],
    "modern": ["torch==2.13.0", "fbgemm-gpu-cpu==1.8.0", "jax", "numba", "scipy"],
    "vowpalwabbit": ["vowpalwabbit"],
}
# These go without their dependencies, most of which no model uses. The second line is what they do import.
_LIBRARIES = [
    "torchfm==0.7.0", "torch-rechub==0.9.0", "deepctr-torch==0.3.0", "recbole==1.2.1",
    "colorama==0.4.6", "colorlog==6.12.0", "psutil==7.2.2", "pyyaml==6.0.5", "texttable==1.7.7",
]  # fmt: skip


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
        create = [sys.executable, "-m", "venv", str(folder)]
        _install(folder, packages, create, [interpreter, "-m", "pip", "install", "-q", *packages])
    return interpreter


def library_paths() -> list[str]:
    """What this interpreter needs at the end of its `sys.path` to train the libraries' models, PyTorch included."""
    pip = [python("modern"), "-m", "pip", "install", "-q", "--upgrade"]
    wanted = {home("libraries"): (_LIBRARIES, ["--no-deps"])}
    if not all(map(importlib.util.find_spec, ["pandas", "sklearn"])):
        wanted[home("pandas-and-sklearn")] = (["pandas", "scikit-learn"], [])
    for folder, (packages, options) in wanted.items():
        if not (folder / "ready").exists():
            _install(folder, packages, [*pip, *options, "--target", str(folder), *packages])
    return [str(path) for path in (*home("modern").glob("lib/python*/site-packages"), *wanted)]


def _install(folder: Path, packages: list[str], *commands: list[str]) -> None:
    print(f"Installing {', '.join(packages)} into {folder}", file=sys.stderr)
    for command in commands:
        if subprocess.run(command, stdout=sys.stderr).returncode:
            sys.exit(f"Could not install into {folder}. Leave out what needs it, with --skip or --suite.")
    (folder / "ready").touch()
