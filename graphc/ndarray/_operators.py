"""The operators as functions and methods of arrays. `_operators.pyi` spells them out for editors."""

from __future__ import annotations

from typing import Any

from graphc._calling import arithmetic, calls
from graphc.ndarray import _running
from graphc.passes.operators import OPERATORS

__all__ = [*calls.define(globals(), "", _running.run, _running.KEYWORDS), *arithmetic.EITHER_SIDE]
globals().update(arithmetic.either_side(_running.combine, __name__))


class OperatorMethods(arithmetic.Arithmetic[Any]):
    __slots__ = ()

    def _run(self, name: str, *args: Any, **keywords: Any) -> Any:
        return _running.run(OPERATORS[name], name, args, keywords)

    def _combine(self, family: str, lhs: Any, rhs: Any, **keywords: Any) -> Any:
        return _running.combine(family, lhs, rhs, **keywords)

    def _takes(self, operand: Any) -> bool:
        return _running.is_operand(operand)


calls.add_methods(OperatorMethods, globals())
