"""The meaning of PyTorch's operators: from a captured fx graph to graphc's own."""

from graphc.torch._aten.calls import DTYPES, checking, location_of, storing
from graphc.torch._aten.capturing import FixingIntegers, capturing
from graphc.torch._aten.operands import SIZE_FROM_VALUES
from graphc.torch._aten.rules.sizes import ASSUMED
from graphc.torch._aten.translation import Translation, translate

__all__ = [
    "ASSUMED",
    "DTYPES",
    "SIZE_FROM_VALUES",
    "FixingIntegers",
    "Translation",
    "capturing",
    "checking",
    "location_of",
    "storing",
    "translate",
]
