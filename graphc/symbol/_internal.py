"""The operators whose names start with an underscore, such as those behind Python's own."""

from graphc._calling import calls
from graphc.symbol import _building

__all__ = calls.define(globals(), "_internal", _building.run, _building.KEYWORDS)
