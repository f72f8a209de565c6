"""One small rule for each ATen operator, written in core operations. Importing a file adds its rules to the table."""

from graphc.torch._aten.rules import (  # noqa: F401
    activations,
    creation,
    draws,
    embeddings,
    indexing,
    losses,
    norms,
    ordering,
    pointwise,
    products,
    recurrent,
    reductions,
    scatters,
    shapes,
    sizes,
    windows,
)
