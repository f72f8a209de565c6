"""The LIBSVM file that the reading and fitting benchmarks share, and a way to run MXNet on it."""

from __future__ import annotations

import subprocess
from pathlib import Path

import numpy as np

FEATURES, FIELDS, BATCH = 1_000_000, 39, 1024


def write_clicks(path: Path, rows: int, decimals: bool = False, fields: int = FIELDS) -> Path:
    """One feature from each field, with skewed ids. The values are 1, or have six decimals."""
    rng, width = np.random.default_rng(0), FEATURES // fields
    weights = rng.normal(0, 0.3, FEATURES)
    line = "%d" + (" %d:%.6f" if decimals else " %d:%d") * fields
    with path.open("w") as file:
        for start in range(0, rows, 50_000):
            shape = (min(50_000, rows - start), fields)
            ids = (width ** rng.random(shape)).astype(int) - 1 + np.arange(fields) * width
            pairs = np.stack([ids, rng.random(shape) if decimals else np.ones(shape)], axis=2).reshape(len(ids), -1)
            np.savetxt(file, np.c_[weights[ids].sum(axis=1) > rng.logistic(size=len(ids)), pairs], line)
    return path


def last_number(python: str, script: str) -> float:
    """What a script prints last, run by another Python."""
    done = subprocess.run([python, "-c", script], capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{python} failed:\n{done.stderr}")
    return float(done.stdout.split()[-1])
