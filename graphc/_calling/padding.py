"""What an operator does with ids that are padded, whether it is called on symbols or on arrays.

Such ids come with a value of their shape that is zero exactly at the padding, which is called `real` here. For a padded
input it is the input itself. Ids that are computed from the input, as `keys % n` is, need another.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from graphc.passes.operators import Operator
from graphc.passes.operators.indexing import IDS, REST

Values = Mapping[str, Any]  # by the name of an operator's input
Run = Callable[..., Any]  # run(name, *inputs, **parameters) calls an operator, and takes no input as padded

_NO_ID = -(2**31)  # stands for padding among computed ids, of which a real one may be 0
_WHOLE = (None, None, None)
_MOVES_OF_THE_FIRST = ("cast", "pick", "reshape_like", "broadcast_like", "slice_like")
_CHOICES = ("where", "_where")


def padded_role(operator: Operator, attrs: Values, real: Values) -> str | None:
    """The input that holds padded ids, if the call is a lookup by them."""
    if operator.name == "_getitem" and attrs["key"].count(IDS) > 1 and attrs["key"][0] != IDS:
        return None  # pairs of places in each example, which no table has
    is_lookup = "padding_id" in operator.parameters or operator.name in ("_getitem", "one_hot")
    return next((role for role in operator.ids if role in real), None) if is_lookup else None


def looked_up(run: Run, operator: Operator, inputs: Values, attrs: Values, real: Values, role: str) -> Any:
    """The result of a lookup that reads zeros at the padding."""

    def with_id(padding_id: int) -> list[Any]:
        return list({**inputs, role: run("_padded", inputs[role], real[role], padding_id=padding_id)}.values())

    if operator.name == "one_hot":  # as a product, so that a product with it still becomes a lookup
        counted = run("cast", run("_not_equal_scalar", real[role], scalar=0), dtype=attrs["dtype"])
        return run("_mul", run(operator.name, *with_id(0), **attrs), run("expand_dims", counted, axis=-1))
    if "second_ids" in inputs:
        return _by_first_axes(run, real[role], run(operator.name, *with_id(0), **attrs))
    is_input, stated = real[role] is inputs[role], attrs.get("padding_id")
    padding_id = stated if stated is not None else 0 if is_input else _NO_ID
    given = list(inputs.values()) if is_input and not padding_id else with_id(padding_id)
    if operator.name != "_getitem":
        return run(operator.name, *given, **{**attrs, "padding_id": padding_id})
    (table, ids), key = given, attrs["key"]
    if any(item not in (IDS, REST, _WHOLE) for item in key):
        table = run("_getitem", table, key=tuple(_WHOLE if item == IDS else item for item in key))
    kept = [item for item in key if not isinstance(item, int)]
    axis = kept.index(IDS) - (len(kept) if REST in kept[: kept.index(IDS)] else 0)
    return run("take", table, ids, axis=axis, padding_id=padding_id)


def real_of_rows(run: Run, real: Any, rows: Any) -> Any:
    """`real` for the result of a lookup, whose rows may be ids in their turn."""
    return _by_first_axes(run, real, run("ones_like", rows))


def real_of_result(run: Run, operator: Operator, inputs: Values, attrs: Values, real: Values, result: Any) -> Any:
    """`real` for the result of a call that is no lookup by padded ids, or None if that holds no such ids."""
    if operator.elementwise and not operator.is_test:
        found = next(iter(real.values())) if len(inputs) == 1 else run("ones_like", result)
        for mask in real.values() if len(inputs) > 1 else ():
            found = run("_padded", found, mask, padding_id=0)
        return found
    if operator.name == "sort" and real and real["data"] is inputs["data"]:
        return result
    moved = list(inputs) if operator.variadic else ["x", "y"] if operator.name in _CHOICES else list(inputs)[:1]
    moves = (operator.moves and operator.name != "_padded") or operator.name in (*_MOVES_OF_THE_FIRST, *_CHOICES)
    if not moves or real.keys().isdisjoint(moved):
        return None
    if all(real.get(role) is inputs[role] for role in moved):
        return result
    replaced = {role: real[role] if role in real else run("ones_like", inputs[role]) for role in moved}
    return run(operator.name, *{**inputs, **replaced}.values(), **attrs)


def _by_first_axes(run: Run, real: Any, x: Any) -> Any:
    """`x`, with zeros where `real`, which has its first axes, has them. Transposed, the two broadcast."""
    return run("transpose", run("_padded", run("transpose", x), run("transpose", real), padding_id=0))
