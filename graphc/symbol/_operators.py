"""The operators as functions and methods of symbols. `_operators.pyi` spells them out for editors."""

from __future__ import annotations

from typing import Any

from graphc._calling import arithmetic, calls
from graphc.passes.operators import OPERATORS
from graphc.symbol import _building

__all__ = [*calls.define(globals(), "", _building.run, _building.KEYWORDS), *arithmetic.EITHER_SIDE]
globals().update(arithmetic.either_side(_building.combine, __name__))


class OperatorMethods(arithmetic.Arithmetic[Any]):
    __slots__ = ()

    def _run(self, name: str, *args: Any, **keywords: Any) -> Any:
        return _building.run(OPERATORS[name], name, args, keywords)

    def _combine(self, family: str, lhs: Any, rhs: Any, **keywords: Any) -> Any:
        return _building.combine(family, lhs, rhs, **keywords)

    def _takes(self, operand: Any) -> bool:
        return _building.is_operand(operand)


calls.add_methods(OperatorMethods, globals())
