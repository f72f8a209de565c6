import os
import random
import tempfile
from collections import defaultdict

import pytest

import graphc.passes.pipeline
from tests.support.patched_code import PatchedCode

graphc.passes.pipeline.verifying = True


@pytest.fixture(autouse=True)
def seeded():
    """No test's random values depend on which tests ran before it."""
    graphc.random.seed(0)


def pytest_configure(config):
    os.environ["GRAPHC_CACHE_DIR"] = _kernel_cache(config)
    config.pluginmanager.register(PatchedCode())


@pytest.hookimpl(tryfirst=True)  # before -m looks at the marks
def pytest_collection_modifyitems(items):
    """Of a test that is marked `sampled(n)`, all but one case in n are slow. The choice is the same in every run."""
    cases = defaultdict(list)
    for item in items:
        if marker := item.get_closest_marker("sampled"):
            cases[item.nodeid.partition("[")[0], *marker.args].append(item)
    for (name, n), its in cases.items():
        random.Random(name).shuffle(its)
        for item in its[-(-len(its) // n) :]:
            item.add_marker(pytest.mark.slow)


def _kernel_cache(config):
    """The tests, and the processes that they start, keep their kernels in pytest's cache, and never in the user's."""
    if hasattr(config, "cache"):
        return str(config.cache.mkdir("kernels"))
    folder = tempfile.TemporaryDirectory()
    config.add_cleanup(folder.cleanup)
    return folder.name
