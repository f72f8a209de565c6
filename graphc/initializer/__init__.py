"""The first values of parameters.

Each is a function of the seed, the parameter's name, how often that name has been initialized, and the position.
"""

from graphc.initializer._base import InitDesc, Initializer, create, register
from graphc.initializer._by_name import (  # noqa: F401
    Load,
    Mixed,
    _Blanket,
    _blanket,
    _default,
    _Named,
    _require_registered,
    _restored,
)
from graphc.initializer._distributions import Constant, MSRAPrelu, Normal, One, Orthogonal, Uniform, Xavier, Zero

__all__ = [
    "Constant",
    "InitDesc",
    "Initializer",
    "Load",
    "MSRAPrelu",
    "Mixed",
    "Normal",
    "One",
    "Orthogonal",
    "Uniform",
    "Xavier",
    "Zero",
    "create",
    "register",
]

_create = create

# A built-in initializer is told from a user's by this module, which is also the one that pickles name.
_Blanket.__module__ = _Named.__module__ = __name__
