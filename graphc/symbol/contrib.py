"""The operators that MXNet keeps in `contrib`."""

from graphc import _calls
from graphc.symbol import _building

__all__ = _calls.define(globals(), "contrib", _building.run, _building.KEYWORDS)
