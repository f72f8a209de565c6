"""Every core operation, as one record each. Importing this package fills `OPERATIONS`."""

from graphc.passes.operations import (  # noqa: F401
    arrays,
    lookups,
    maps,
    products,
    rearrangements,
    recurrence,
    reductions,
    selections,
    sequential,
    windows,
)
from graphc.passes.operations.record import OPERATIONS, Operation

__all__ = ["OPERATIONS", "Operation"]
