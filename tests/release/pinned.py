"""The release's files, and the results that it got from them. A failure here is never cured by changing them."""

import json
from pathlib import Path

import pytest

from tests.release.samples import plain

FILES = Path(__file__).parent / "files"
RESULTS = json.loads((FILES / "results.json").read_text())


def assert_same(found, released, where="result"):
    """Floats agree to float32's rounding over a few steps, and all else exactly. A dict may have gained keys."""
    found = plain(found)
    if isinstance(released, dict):
        assert released.keys() <= found.keys(), where
        for key in released:
            assert_same(found[key], released[key], f"{where}[{key!r}]")
    elif isinstance(released, list):
        assert len(found) == len(released), where
        for k, pair in enumerate(zip(found, released, strict=True)):
            assert_same(*pair, f"{where}[{k}]")
    else:
        assert found == (pytest.approx(released, rel=1e-4, abs=1e-5) if type(released) is float else released), (
            f"{where} is {found!r}, and was {released!r}"
        )
