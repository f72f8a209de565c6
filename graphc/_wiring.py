"""The lazy imports through which a layer calls a higher one, as `Symbol.bind` does the executor.

`_wiring.NAME` is a module, which is imported when it is first used. No layer may use one while it is being imported.
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from graphc import _explain as explaining
    from graphc._files import arrays as files
    from graphc.autograd import _interface as autograd
    from graphc.autograd import _recorder as recorder
    from graphc.autograd import _tracked as tracked
    from graphc.executor import _binding as binding
    from graphc.optimizer import _as_operator as updating
    from graphc.symbol import _symbol as symbols

    __all__ = ["autograd", "binding", "explaining", "files", "recorder", "symbols", "tracked", "updating"]
else:
    _MODULES = {
        "autograd": "graphc.autograd._interface",
        "binding": "graphc.executor._binding",
        "explaining": "graphc._explain",
        "files": "graphc._files.arrays",
        "recorder": "graphc.autograd._recorder",
        "symbols": "graphc.symbol._symbol",
        "tracked": "graphc.autograd._tracked",
        "updating": "graphc.optimizer._as_operator",
    }

    def __getattr__(name: str) -> ModuleType:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals().setdefault(name, importlib.import_module(_MODULES[name]))
