"""What an installation holds. The wheel is built from the sdist, so this holds for both."""

import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.support import child

LAYERS = ("graphc", "graphc/passes", "graphc/runtime")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A copy of the checkout, and its wheel."""
    source = tmp_path_factory.mktemp("distribution") / "source"
    unwanted = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist")
    shutil.copytree(child.ROOT, source, symlinks=True, ignore=unwanted)
    build = subprocess.run([sys.executable, "-m", "build", "--no-isolation"], cwd=source, capture_output=True)
    assert build.returncode == 0, (build.stdout + build.stderr).decode()
    (wheel,) = (source / "dist").glob("*.whl")
    return source, zipfile.ZipFile(wheel)


def test_the_wheel_holds_every_file_of_the_three_layers_and_nothing_else(built):
    source, wheel = built
    expected = {
        str(path.relative_to(source))
        for layer in LAYERS
        for path in (source / layer).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert {"graphc/py.typed", "graphc/symbol/_operators.pyi", "graphc/runtime/codegen/kernel.py"} <= expected
    assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected


def test_the_wheel_runs_away_from_the_checkout_and_has_one_top_level_name(built, tmp_path):
    built[1].extractall(tmp_path / "site")
    code = """
        import importlib.util, sys
        import graphc

        print((graphc.nd.array([1, 2]) * 3).asnumpy())
        print(all("/site/graphc/" in m.__file__ for name, m in sys.modules.items() if name.startswith("graphc")))
        print(importlib.util.find_spec("passes"), importlib.util.find_spec("runtime"))
    """
    assert child.run(code, cwd=tmp_path, PYTHONPATH=tmp_path / "site").splitlines() == ["[3. 6.]", "True", "None None"]
