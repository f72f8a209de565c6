"""Keeps the code of a patched generator apart from all other code, whichever way a test patches it.

The cache finds a step's code by the step and the generator's source files, which a patch does not change. So while
anything in those files is patched, steps are linked without the cache.
"""

import importlib
import inspect
import operator
import pkgutil
from unittest import mock

import pytest

from graphc._running import eager
from graphc.autograd import _programs
from graphc.runtime import codegen, ir
from graphc.runtime.driver import linking
from graphc.runtime.jit import cache
from graphc.runtime.process import target


def _modules_and_classes():
    packages = (pkgutil.iter_modules(package.__path__, f"{package.__name__}.") for package in (codegen, ir))
    for module in (target, *(importlib.import_module(found.name) for package in packages for found in package)):
        yield module
        yield from (c for c in vars(module).values() if inspect.isclass(c) and c.__module__ == module.__name__)


_ORIGINALS = [(vars(owner), dict(vars(owner))) for owner in _modules_and_classes()]


def generator_is_patched():
    return not all(all(map(operator.is_, map(now.get, before), before.values())) for now, before in _ORIGINALS)


class PatchedCode:
    """A pytest plugin."""

    def __init__(self):
        self._link, self._linked_patched_code = linking.link, False
        linking.link = self.link

    def link(self, step):
        if not generator_is_patched():
            return self._link(step)
        self._linked_patched_code = True
        with mock.patch.multiple(cache, load=lambda key: None, save=lambda key, code: None):
            return self._link(step)

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_teardown(self):
        """Calls on arrays keep their programs, which later tests must not inherit."""
        if self._linked_patched_code:
            self._linked_patched_code = False
            eager._thread, _programs._thread = eager._PerThread(), _programs._PerThread()
