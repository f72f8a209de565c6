"""The names that pickles hold. New ones name public modules, so that private files can move."""

import importlib
import sys
from types import FunctionType, ModuleType

# The private modules that the pickles of a release name, and where their contents are now.
_MOVED = {
    "graphc._clipping": "graphc.optimizer._clipping",
    "graphc._fallback": "graphc._running.policies",
    "graphc._files.access": "graphc._disk.access",
    "graphc._function": "graphc.executor._function",
    "graphc._report": "graphc._running.report",
    "graphc.runtime.store": "graphc.runtime.memory.store",
}


def restore_moved_modules() -> None:
    sys.modules.update({old: importlib.import_module(new) for old, new in _MOVED.items()})


def publish(module: ModuleType) -> None:
    """Have the classes and functions that a public module exports, and its submodules do, say that they live there."""
    members = {name: getattr(module, name) for name in module.__all__}
    for name, member in members.items():
        if isinstance(member, type | FunctionType) and member.__qualname__ == name and _is_private(member.__module__):
            member.__module__ = module.__name__
    for name, member in members.items():
        if isinstance(member, ModuleType) and member.__name__ == f"{module.__name__}.{name}":
            publish(member)


def _is_private(module: str) -> bool:
    return module.startswith("graphc.") and ("._" in module or module.startswith("graphc.runtime."))
