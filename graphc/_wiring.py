"""The one place where a lower layer is handed something of a higher one, so that imports can point one way.

Each name that is set here is declared, with its type, where it is used. `graphc/__init__.py` imports this module, so
all of them are set before any user's code runs.
"""

import importlib
import sys
from collections.abc import Callable
from typing import Any

from graphc import ndarray
from graphc._calling import absent, update_operators
from graphc._files import arrays
from graphc.autograd import _interface, _recorder, _tracked
from graphc.executor import _binding
from graphc.ndarray import _recording
from graphc.ndarray._convert import CLASS_OF_STYPE
from graphc.optimizer import _as_operator
from graphc.symbol import Symbol, _building


def _lazy(module: str, name: str) -> Callable[..., Any]:
    """A function whose module is slow to import or needs MPI, and which most programs never call."""
    return lambda *arguments: getattr(importlib.import_module(module), name)(*arguments)


# The classes take their operator methods from the modules that make their instances.
CLASS_OF_STYPE.update(
    default=ndarray.NDArray, row_sparse=ndarray.sparse.RowSparseNDArray, csr=ndarray.sparse.CSRNDArray
)
CLASS_OF_STYPE["keyed"] = ndarray.sparse.KeyedNDArray
_building.Symbol = Symbol

# The file formats are written in arrays, and the optimizers in symbols.
ndarray.load, ndarray.save = arrays.load, arrays.save
update_operators.in_graph, update_operators.on_arrays = _as_operator.in_graph, _as_operator.on_arrays

_recording.run, _recording.combine, _recording.in_place = _recorder.run, _recorder.combine, _recorder.in_place
_recording.attach_grad, _recording.backward = _interface.attach_grad, _interface.backward
_recording.refuse_write = _tracked.refuse_write

Symbol._simple_bind = _binding.simple_bind
Symbol._bind = _binding.bind
Symbol._explain = _binding.explain
Symbol._draw = staticmethod(_lazy("graphc._explain", "draw_symbol"))

# The private modules that pickles of version 1 name, and where their contents are now.
_MOVED = {
    "graphc._clipping": "graphc.optimizer._clipping",
    "graphc._fallback": "graphc._running.policies",
    "graphc._files.access": "graphc._disk.access",
    "graphc._function": "graphc.executor._function",
    "graphc._report": "graphc._running.report",
    "graphc.runtime.store": "graphc.runtime.memory.store",
}
sys.modules.update({old: importlib.import_module(new) for old, new in _MOVED.items()})

sys.meta_path.append(absent.Finder)
