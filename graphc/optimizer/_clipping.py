"""Clipping of gradients by their joint norm."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

from graphc._running import eager
from graphc._running.overlap import overlapping
from graphc.optimizer._base import number
from graphc.passes.ir import core
from graphc.passes.ir.nodes import Node
from graphc.passes.model import update
from graphc.runtime.errors import InvalidTypeError, InvalidValueError
from graphc.runtime.ir.expr import FLOATS
from graphc.runtime.keyed.store import KeyedStore
from graphc.runtime.memory.store import Store


def _scaled(values: Node, factor: Node) -> Node:
    return core.assign(values, core.multiply(values, core.cast(factor, values.dtype)))


def _scaled_rows(table: Node, factor: Node) -> Node:
    rows = core.at_stored(table, table, update.stored_shape(table, "rows"))
    return core.assign(table, core.multiply(rows, core.cast(factor, table.dtype)), table)


def _values(grad: Store) -> Store:
    """The stored values alone matter, so they are taken as a dense vector wherever they lie together."""
    if grad.layout == "table" and not isinstance(grad, KeyedStore):
        return grad
    values = grad.used_memory() if isinstance(grad, KeyedStore) else grad.write()[0]
    return Store("dense", (values.size,), [values.reshape(-1)])


def clip_global_norm(grads: Iterable[Any] | Mapping[str, Any], max_norm: float) -> float:
    """Scale the gradients in place so that their joint L2 norm is at most `max_norm`, and return the norm before.

    Sparse gradients stay sparse. None, as in `grad_arrays`, is skipped. A norm that is not finite scales nothing.
    """
    limit = max_norm if max_norm == math.inf else number("max_norm", max_norm)
    listed: Any = [grads] if hasattr(grads, "_store") else grads.values() if isinstance(grads, Mapping) else grads
    stores = {}
    for k, grad in enumerate(listed):
        if grad is not None:
            if not hasattr(grad, "_store") or grad._store.dtype not in FLOATS:
                raise InvalidTypeError(f"gradient {k} is scaled in place, so it has to be an NDArray of floats")
            stores[f"gradient {k}"] = grad._store
    for first, second in overlapping(stores):
        raise InvalidValueError(f"{first} and {second} share memory, so it would be scaled twice")
    parts = list(map(_values, stores.values()))
    norms = [eager.evaluate("norm", lambda g: update.global_norm([g]), [p], "norm")[0].buffers[0][0] for p in parts]
    norm = math.hypot(*norms)
    if limit < norm < math.inf:
        factor = Store.zeros("dense", (1,), "float64")
        factor.buffers[0][0] = limit / norm
        for part in parts:
            eager.evaluate(
                "scale", _scaled_rows if part.layout == "table" else _scaled, [part, factor], "clip_global_norm"
            )
        for store in stores.values():
            store.end_write()
    return norm
