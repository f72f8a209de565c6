"""The operators that MXNet keeps in `contrib`."""

from graphc._calling import calls
from graphc.ndarray import _running
from graphc.ndarray._looping import foreach

__all__ = ["foreach"]
__all__ += calls.define(globals(), "contrib", _running.run, _running.KEYWORDS)
