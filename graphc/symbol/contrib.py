"""The operators that MXNet keeps in `contrib`."""

from graphc._calling import calls
from graphc.symbol import _building
from graphc.symbol._looping import foreach

__all__ = ["foreach"]
__all__ += calls.define(globals(), "contrib", _building.run, _building.KEYWORDS)
