"""The meaning of PyTorch's operators: from a captured fx graph to graphc's own."""

from graphc.torch._aten.calls import DTYPES, location_of, storing
from graphc.torch._aten.capturing import capturing
from graphc.torch._aten.rules.sizes import ASSUMED
from graphc.torch._aten.translation import Translation, translate

__all__ = ["ASSUMED", "DTYPES", "Translation", "capturing", "location_of", "storing", "translate"]
