"""Symbols: a model written as a graph of operators, to be compiled when it is bound."""

import typing as _typing

from graphc._calling import calls
from graphc.symbol import _internal, _operators, contrib, random, sparse  # noqa: F401
from graphc.symbol._creation import Group, Variable, arange, full, ones, var, zeros
from graphc.symbol._keyed import KeyedTable
from graphc.symbol._loading import load, load_json
from graphc.symbol._operators import *  # noqa: F403
from graphc.symbol._sampled import sampled_softmax
from graphc.symbol._symbol import Symbol

__all__ = [
    "Group",
    "KeyedTable",
    "Symbol",
    "Variable",
    "arange",
    "contrib",
    "full",
    "load",
    "load_json",
    "ones",
    "random",
    "sampled_softmax",
    "sparse",
    "var",
    "zeros",
]
__all__ += _operators.__all__

if not _typing.TYPE_CHECKING:  # a type checker would take any misspelt name for one of these

    def __getattr__(name: str) -> object:
        calls.refuse(__name__, name, __all__)
