"""The operators that MXNet keeps in `contrib`."""

from graphc import _calls
from graphc.ndarray import _running

__all__ = _calls.define(globals(), "contrib", _running.run, _running.KEYWORDS)
