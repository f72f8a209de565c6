"""A program's inputs as variables. Dimensions that may change become sizes, so that it serves many shapes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from graphc.passes.ir import core, dims
from graphc.passes.ir.nodes import Node, Origin, working_for
from graphc.runtime.errors import UNKNOWN, Location
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Expr, Shape


class Spec(NamedTuple):
    """An input, of which the first `flexible` dimensions, and those in `free`, may change from call to call."""

    shape: tuple[int, ...]
    dtype: str
    layout: str = "dense"
    flexible: int = 0
    location: Location = UNKNOWN
    follows_feed: bool = False  # ids are computed from it, and it takes the dtype that keeps them exact
    free: tuple[int, ...] = ()  # the axes that were bound as None
    keyed: bool = False

    def varies(self, axis: int) -> bool:
        """A table of one row stays one that is broadcast, and another height gets another program."""
        leading = axis < self.flexible and (self.layout, self.shape[axis], self.flexible) != ("table", 1, 1)
        return (leading and not self.keyed) or axis in self.free

    def admits(self, shape: tuple[int, ...]) -> bool:
        """Whether an array of that shape may be fed."""
        if len(shape) != len(self.shape):
            return False
        if not self.free:
            return shape[self.flexible :] == self.shape[self.flexible :]
        return all(n == self.shape[k] or k < self.flexible or k in self.free for k, n in enumerate(shape))


def _variables(specs: Mapping[str, Spec], shapes: Mapping[str, Shape]) -> dict[str, Node]:
    nodes = {}
    for name, spec in specs.items():
        with working_for(Origin(name, "Variable", spec.location)):
            nodes[name] = core.variable(name, shapes[name], spec.dtype, spec.layout, by_key=spec.keyed)
    return nodes


def flexible_variables(specs: Mapping[str, Spec], probe: Callable[[dict[str, Node]], object]) -> dict[str, Node]:
    """The inputs, with one size for all the flexible dimensions that `probe` needs to be equal."""
    shapes: dict[str, Shape] = {
        name: tuple(expr.size(f"{name}.{k}", n, given=True) if spec.varies(k) else n for k, n in enumerate(spec.shape))
        for name, spec in specs.items()
    }
    with dims.recording() as guards:
        probe(_variables(specs, shapes))
    equal = dims.unified(guards)
    shapes = {
        name: tuple(expr.as_dim(equal.get(n, n)) if isinstance(n, Expr) else n for n in shape)
        for name, shape in shapes.items()
    }
    return _variables(specs, shapes)
