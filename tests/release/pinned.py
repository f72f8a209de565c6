"""Each release's files, and the results that it got from them. A failure here is never cured by changing them."""

import json
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.release import surface
from tests.release.v0_1_0 import samples as first_samples
from tests.release.v0_1_0.samples import plain
from tests.release.v0_2_0 import samples as second_samples
from tests.release.v0_3_0 import samples as third_samples


class Release:
    def __init__(self, version, samples):
        self.version, self.samples = version, samples
        self.files = Path(samples.__file__).parent / "files"
        self.checkpoints = self.files / "checkpoints"
        self.results = json.loads((self.files / "results.json").read_text())
        self.names = json.loads((self.files / "names.json").read_text())
        self.modules = self.names.pop("modules")
        if not find_spec("torch"):
            self.modules = surface.without_torch(self.modules)
            self.names = {name: held for name, held in self.names.items() if not name.startswith("graphc.torch")}


V0_1_0 = Release("0.1.0", first_samples)
V0_2_0 = Release("0.2.0", second_samples)
V0_3_0 = Release("0.3.0", third_samples)
RELEASES = V0_1_0, V0_2_0, V0_3_0
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.version)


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
