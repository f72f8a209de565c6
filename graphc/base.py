"""MXNet's name for the base of every error, and the class of an error's `location`."""

from graphc.runtime.errors import GraphcError as MXNetError
from graphc.runtime.errors import Location

__all__ = ["Location", "MXNetError"]
