"""The operators whose names start with an underscore, such as those behind Python's own."""

from graphc._calling import calls
from graphc.ndarray import _running

__all__ = calls.define(globals(), "_internal", _running.run, _running.KEYWORDS)
