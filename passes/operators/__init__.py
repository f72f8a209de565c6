"""Every operator, as one record each. Importing a module of this package fills `OPERATORS`."""

from graphc.passes.operators import (  # noqa: F401
    activations,
    binary,
    contractions,
    convolution,
    filled,
    foreach,
    indexing,
    lookups,
    losses,
    normalization,
    numpy_mode,
    ordering,
    padding,
    patterns,
    products,
    quantized,
    recurrent,
    reductions,
    reshaping,
    sampled_losses,
    sampling,
    sequences,
    slicing,
    triangles,
    unary,
)
from graphc.passes.operators.record import OPERATORS, Operator

__all__ = ["OPERATORS", "Operator"]
