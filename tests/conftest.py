import os
import tempfile

import graphc.passes.pipeline
from tests.support.patched_code import PatchedCode

graphc.passes.pipeline.verifying = True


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
