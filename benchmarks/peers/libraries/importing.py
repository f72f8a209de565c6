"""Imports a library without the packages that none of its models uses."""

from __future__ import annotations

import importlib
import sys
from types import ModuleType
from unittest import mock

_UNUSED = [
    "requests", "torch.utils.tensorboard", "h5py", "polars", "ray", "ray.data", "ray.data.datasource.filename_provider",
]  # fmt: skip


def load(module: str) -> ModuleType:
    """Imports `module` with inert stand-ins for the unused packages.

    The one for `requests` also stops DeepCTR-Torch from asking PyPI for its latest version, as it does on import.
    """
    real = {name: sys.modules.get(name) for name in _UNUSED}
    stand_ins = {name: mock.MagicMock(FilenameProvider=object, __spec__=None) for name in _UNUSED}
    stand_ins["requests"].codes.ok = 200
    sys.modules.update(stand_ins)
    try:
        return importlib.import_module(module)
    finally:
        for name, found in real.items():
            if found is None:
                del sys.modules[name]
            else:
                sys.modules[name] = found
