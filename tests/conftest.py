import os
import tempfile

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


def _kernel_cache(config):
    """The tests, and the processes that they start, keep their kernels in pytest's cache, and never in the user's."""
    if hasattr(config, "cache"):
        return str(config.cache.mkdir("kernels"))
    folder = tempfile.TemporaryDirectory()
    config.add_cleanup(folder.cleanup)
    return folder.name
