"""`+=` and its kin. The target keeps its store, shape, dtype and storage type."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from graphc import _wiring
from graphc._running import eager
from graphc.ndarray import _running
from graphc.ndarray._convert import assign, existing_store, sparse_in_dtype, wrap
from graphc.runtime.errors import ShapeError
from graphc.runtime.memory.store import Store

_SIGNS: dict[Any, float] = {operator.add: 1.0, operator.sub: -1.0}


def _is_cheap_to_merge(target: Store, addend: Store) -> bool:
    """Whether rebuilding a compact target costs about what the addend does. A larger sum goes to full height."""
    return target.layout == addend.layout == "rows" and target.count <= 8 * addend.count + 1024


def method(function: Callable[[Any, Any], Any], symbol: str) -> Callable[[Any, Any], Any]:
    """The in-place form of one of Python's binary operators."""

    def update(self: Any, other: Any) -> Any:
        if _running.scopes and _wiring.recorder.in_place(function, symbol, self, other) is not None:
            return self
        target, operand = self._store, existing_store(other)
        if operand is not None and operand.layout != "dense":
            fits = operand.shape == target.shape and target.layout != "csr" and target.dtype.startswith("float")
            if function in _SIGNS and fits:
                operand = eager.compact(sparse_in_dtype(operand, target.dtype, symbol))
                if not _is_cheap_to_merge(target, operand):
                    eager.add_into(target, operand, _SIGNS[function])
                    return self
        result = function(self, other if operand is None else wrap(operand))
        if result.shape != target.shape:
            raise ShapeError(f"{symbol} gives shape {result.shape}, which does not fit the target's {target.shape}")
        assign(target, result, f"{symbol}: result")
        return self

    return update
