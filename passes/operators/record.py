"""What an operator is: one record, from which `sym`, `nd`, the manual and the tests are all made."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from graphc.passes.ir import Node
from graphc.runtime.expr import Shape


@dataclass(frozen=True, eq=False)
class Operator:
    name: str
    # expand(*inputs, **attrs) builds the outputs from `passes.core`. Shapes, storage, gradient and code follow.
    expand: Callable[..., Node | Sequence[Node]]
    # infer(known shapes by input name, every input name, attrs) gives the shapes that follow for the other inputs.
    infer: Callable[[Mapping[str, Shape], Sequence[str], Mapping[str, Any]], Mapping[str, Shape]] | None = None
    ids: tuple[str, ...] = ()  # inputs that hold ids: int64 by default, and without a gradient
    labels: tuple[str, ...] = ()  # inputs that are the labels of a loss
    auxiliary: tuple[str, ...] = ()  # inputs that are states of the operator's own
    typed_by_dtype: tuple[str, ...] = ()  # inputs whose default dtype is the `dtype` parameter, where that is set
    moves: bool = False  # it only moves elements, so that its inputs are ids if its outputs are
    numbered_outputs: bool = False  # outputs are named NAME_output0, NAME_output1, ...
