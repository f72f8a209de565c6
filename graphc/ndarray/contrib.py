"""The operators that MXNet keeps in `contrib`."""

from graphc._calling import calls
from graphc.ndarray import _running

__all__ = calls.define(globals(), "contrib", _running.run, _running.KEYWORDS)
