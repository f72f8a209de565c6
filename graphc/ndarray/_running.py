"""Running one operator on arrays, at once."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse

from graphc import _wiring
from graphc._calling import arithmetic, calls
from graphc._running.eager import invoke
from graphc.ndarray._convert import as_store, assign, wrap
from graphc.ndarray._layouts import dense_store
from graphc.ndarray._values import dtype_of
from graphc.passes.operators import OPERATORS, Operator
from graphc.passes.operators.binary import FAMILIES
from graphc.passes.operators.record import MOST_IN_NUMPY, Attrs
from graphc.runtime.errors import InvalidTypeError, ShapeError
from graphc.runtime.ir.expr import FLOATS, widest
from graphc.runtime.memory.buffers import recycled
from graphc.runtime.memory.store import Store

KEYWORDS = ("out", "name")
# One item for each open `record` or `train_mode`, in any thread. With none, recording costs a call one test of this.
scopes: list[None] = []
padded_classes: set[type] = set()  # of `_padded.py`, whose arrays take over the calls that they are in
_MOST_OPERANDS = 16
_ROUNDED_ALIKE = {"plus": np.add, "minus": np.subtract, "mul": np.multiply, "div": np.divide}


def is_operand(value: Any) -> bool:
    known = isinstance(value, list | tuple | np.ndarray) or hasattr(value, "_counts_as") or arithmetic.is_number(value)
    return known or scipy.sparse.issparse(value) or hasattr(value, "__dlpack__")


def _stores(inputs: dict[str, Any], called: str, ids: Sequence[str]) -> list[Store]:
    """Python's numbers and lists take the precision of the arrays that they meet."""
    stores = {}
    for name, value in inputs.items():
        if value is None:
            raise InvalidTypeError(f"{called} needs the input {name!r}")
        if hasattr(value, "_entries"):
            raise InvalidTypeError(f"{called}: {name} is a symbol; use the function in graphc.sym")
        stores[name] = as_store([value] if arithmetic.is_number(value) else value, f"{called}: {name}")
    for name, value in inputs.items():
        untyped = isinstance(value, float | list | tuple) and stores[name].dtype == "float32"
        if untyped and (name in ids or any(store.dtype == "float64" for store in stores.values())):
            stores[name] = as_store(np.array(value, "float64", ndmin=1))
    return list(stores.values())


def _deliver(results: Sequence[Store], out: Any, called: str) -> None:
    targets = list(out) if isinstance(out, list | tuple) else [out]
    if len(targets) != len(results) or not all(hasattr(target, "_store") for target in targets):
        raise InvalidTypeError(f"{called}: out has to be {len(results)} graphc array{'s' * (len(results) > 1)}")
    for target, result in zip(targets, results, strict=True):
        if target.shape != result.shape:
            raise ShapeError(f"{called}: out has shape {target.shape}, and the result {result.shape}")
    for target, result in zip(targets, results, strict=True):
        assign(target._store, wrap(result), f"{called}: out")


def _in_groups(operator: Operator, stores: list[Store], names: Sequence[str], attrs: Attrs) -> Store:
    """Run a variadic operator on small groups of its inputs, since one program for all would take long to compile."""
    dtype = widest(store.dtype for store in stores)
    stores = [store if store.dtype == dtype else wrap(store).astype(dtype)._store for store in stores]
    while len(stores) > 1 and operator.joined_by:
        groups = (stores[k : k + _MOST_OPERANDS] for k in range(0, len(stores), _MOST_OPERANDS))
        stores = [invoke(operator, group, names[: len(group)], attrs)[0] for group in groups]
        joining, attrs = operator.joined_by(attrs)
        operator = OPERATORS[joining]
    return stores[0]


def _in_numpy(operator: Operator, store: Store, attrs: Attrs) -> np.ndarray | None:
    assert operator.in_numpy is not None
    if store.layout != "dense" or not store.shape or not 0 < math.prod(store.shape) <= MOST_IN_NUMPY:
        return None
    return operator.in_numpy(store.read()[0], **attrs)


def counting_like(operands: Sequence[Any], result: Any) -> Any:
    """The result, which if it is a mask learns the dtype that it counts in, by the rule of `masks.compared_dtype`."""
    if result.dtype.kind == "b" and (arrays := [x for x in operands if hasattr(x, "_counts_as")]):
        result._counts_as = widest(
            [x._counts_as for x in arrays if x.dtype.kind == "b"] or [x.dtype.name for x in arrays]
        )
    return result


def run(operator: Operator, called: str, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    for x in (*args, *keywords.values()) if keywords else args:
        if type(x) in padded_classes:
            return x._call(operator, called, args, keywords)
    result = _run(operator, called, args, keywords)
    if operator.takes_masks or operator.moves:
        for output in result if isinstance(result, list | tuple) else (result,):
            counting_like(args, output)
    return result


def _run(operator: Operator, called: str, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    if scopes and (recorded := _wiring.recorder.run(operator, called, args, keywords)) is not None:
        return recorded
    out = keywords.pop("out", None)
    keywords.pop("name", None)
    if "dtype" not in operator.parameters and keywords.get("dtype", ...) is None:
        del keywords["dtype"]  # np.sum(x) and its kin call the method with dtype=None
    inputs, attrs = calls.split_arguments(operator, called, args, keywords)
    if operator.on_arrays is not None:
        return operator.on_arrays(inputs, attrs, out)
    stores = _stores(inputs, called, operator.ids)
    if operator.on_csr is not None and stores[0].layout == "csr" and len(stores) == len(operator.on_csr.inputs):
        operator = operator.on_csr
    if len(stores) > _MOST_OPERANDS and operator.joined_by:
        results = [_in_groups(operator, stores, tuple(inputs), attrs)]
    elif (values := _in_numpy(operator, stores[0], attrs) if operator.in_numpy else None) is not None:
        results = [dense_store(values)]
    else:
        results = invoke(operator, stores, tuple(inputs), attrs)
    if out is not None:
        _deliver(results, out, called)
        return out
    return wrap(results[0]) if len(results) == 1 else [wrap(result) for result in results]


def _as_data(operator: Operator, array: Store, number: float) -> bool:
    """Whether a number may be passed as an array, so that one compiled program serves every number.

    It may wherever its value decides neither the result's storage nor the code.
    """
    if array.dtype not in FLOATS or operator.scalar_role == "power":
        return False
    if array.layout == "dense":
        return operator.scalar_role is None or number != 0
    return operator.scalar_role == "factor" and 1e-30 < math.fabs(number) < 1e30


@functools.lru_cache(maxsize=256, typed=True)
def _one_number(number: float, sign: float, dtype: str) -> Any:
    """An array that is only ever read. The sign tells -0.0 from 0.0 in the cache."""
    with np.errstate(over="ignore"):
        return wrap(dense_store(np.array([number], dtype)))


def _small_pair(lhs: Any, rhs: Any) -> tuple[np.ndarray, np.ndarray] | None:
    """The values of two dense float arrays of one kind, if finding their program would take longer than NumPy."""
    a, b = getattr(lhs, "_store", None), getattr(rhs, "_store", None)
    if a is None or b is None or not a.layout == b.layout == "dense" or (a.shape, a.dtype) != (b.shape, b.dtype):
        return None
    small = a.dtype in FLOATS and a.shape and math.prod(a.shape) <= MOST_IN_NUMPY
    return (a.read()[0], b.read()[0]) if small else None


def _is_mask(value: Any) -> bool:
    return hasattr(value, "_counts_as") and value.dtype.kind == "b"


def _counted(family: str, lhs: Any, rhs: Any) -> tuple[Any, Any]:
    """The operands of arithmetic. Masks that meet no numeric array become numbers here, where their past is known."""
    masks, members = [x for x in (lhs, rhs) if _is_mask(x)], FAMILIES[family]
    others = [x for x in (lhs, rhs) if not _is_mask(x) and not arithmetic.is_number(x)]
    stays_mask = members.arrays.is_test or (members.keeps_masks and len(masks) + len(others) == 2)
    if stays_mask or any(dtype_of(x).kind != "b" for x in others):
        return lhs, rhs
    dtype = widest(x._counts_as for x in masks)
    return lhs.astype(dtype) if _is_mask(lhs) else lhs, rhs.astype(dtype) if _is_mask(rhs) else rhs


def combine(family: str, lhs: Any, rhs: Any, **keywords: Any) -> Any:
    if _is_mask(lhs) or _is_mask(rhs):
        lhs, rhs = _counted(family, lhs, rhs)
    if scopes and (recorded := _wiring.recorder.combine(family, lhs, rhs, keywords)) is not None:
        return counting_like((lhs, rhs), recorded)
    if not keywords and family in _ROUNDED_ALIKE and (values := _small_pair(lhs, rhs)):
        result = recycled(values[0].shape, values[0].dtype)
        with np.errstate(all="ignore"):
            return wrap(Store("dense", result.shape, [_ROUNDED_ALIKE[family](*values, result)]))
    operator, args = arithmetic.choose_operator(family, lhs, rhs)
    if operator is not FAMILIES[family].arrays and hasattr(args[0], "_store"):
        array, number_first = args[0]._store, args[0] is rhs
        scalar = operator.parse({"scalar": args[1]})["scalar"]
        if _as_data(operator, array, scalar):
            number = _one_number(scalar, math.copysign(1, scalar), array.dtype)
            operator, args = FAMILIES[family].arrays, (number, rhs) if number_first else (lhs, number)
    return run(operator, operator.name, args, keywords)


def require_unrecorded(name: str, *values: Any) -> None:
    """For a function that is no operator: inside `record`, refuse the arrays whose gradient it would lose."""
    if scopes:
        _wiring.tracked.refuse_read(name, values)
