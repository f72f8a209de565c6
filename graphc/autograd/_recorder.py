"""Records a call of an operator. A call like an earlier one costs a look-up: its arguments are not parsed again."""

from __future__ import annotations

import os
import sys
import weakref
from collections.abc import Hashable
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from graphc._calling import arithmetic, calls
from graphc._engine.gradients import copy
from graphc._engine.programs import remember
from graphc._running import seeds
from graphc._running.eager import _hashable
from graphc.autograd import _computing
from graphc.autograd._tape import Application, Kind, Leaf, Operation, Value, state
from graphc.autograd._tracked import Tracked, recorded, refuse_read, refuse_write
from graphc.ndarray import NDArray, _running
from graphc.ndarray._convert import wrap
from graphc.passes.ir import core, dims, mode
from graphc.passes.ir.graph import Call
from graphc.passes.model import expand
from graphc.passes.operators import Operator
from graphc.passes.operators.binary import FAMILIES
from graphc.passes.storage.inference import Storages
from graphc.runtime.errors import InvalidValueError, ShapeError, UnsupportedError, user_location
from graphc.runtime.memory.store import LAYOUT_OF_STYPE, Store

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_LARGEST_COPY = 1 << 24  # bytes. A larger input is read in place, and a change to it is an error
_MOST_REMEMBERED = 4096


class _Form(NamedTuple):
    """What is the same for all calls with these parameters and these kinds of inputs."""

    operation: Operation
    order: tuple[int, ...]  # where each input is among the call's arrays
    outputs: tuple[Kind, ...]
    whole: bool  # it reads all of its inputs, and does not look rows up


_forms: dict[Hashable, _Form] = {}
_operations: dict[Hashable, Operation] = {}


def kind_of(array: Any) -> tuple[Any, ...]:
    if isinstance(array, Tracked) and array._value is not None:
        return array._kind
    store = array._store
    return store.shape, store.dtype, store.layout


def _form(operator: Operator, inputs: dict[str, Any], attrs: dict[str, Any], arrays: list[Any]) -> _Form:
    kinds = [kind_of(x) for x in inputs.values()]
    if operator.on_csr is not None and kinds[0][2] == "csr" and len(kinds) == len(operator.on_csr.inputs):
        operator = operator.on_csr
    roles, training = tuple(inputs), state.training or not operator.trains_differently
    with mode.expanding(training) as run:
        nodes = [core.variable(role, *kind) for role, kind in zip(roles, kinds, strict=True)]
        made = expand.call(Call(operator.name, user_location(), operator, (), roles, attrs), nodes)
    storages = Storages()
    outputs = tuple(Kind(dims.concrete(x.shape), x.dtype, LAYOUT_OF_STYPE[storages[x].stype]) for x in made)
    operation = Operation(operator, roles, attrs, training, bool(run.streams), bool(run.updates))
    key = operator, roles, _hashable(list(attrs.items())), training
    operation = _operations.get(key) or remember(_operations, key, operation, _MOST_REMEMBERED)
    order = tuple(next(k for k, x in enumerate(arrays) if x is value) for value in inputs.values())
    through_csr = operator.multiplies and kinds[0][2] == "csr"
    return _Form(operation, order, outputs, not (operator.ids or through_csr))


def _is_copy(leaf: Leaf | None, store: Store) -> TypeGuard[Leaf]:
    """Whether the leaf has what the store holds now."""
    if leaf is None or leaf.writes is not None:
        return leaf is not None and leaf.store is store and leaf.writes == store.owner.writes
    old = leaf.store
    alike = (old.shape, old.dtype, old.layout) == (store.shape, store.dtype, store.layout)
    return alike and all(a.tobytes() == b.tobytes() for a, b in zip(old.buffers, store.read(), strict=True))


def _data(store: Store, name: str, whole: bool = True) -> Leaf:
    """An input without a gradient. An array that is used twice stays one input, so that its lookups share work.

    Memory that NumPy shares can change unseen, so it is copied at any size if the operation reads it `whole` anyway.
    """
    large = store.read()[0].nbytes > _LARGEST_COPY and not (whole and store.owner.exports)
    if _is_copy(leaf := state.copies.get(id(store)), store):
        return leaf
    if large or store.layout == "table":
        leaf = Leaf(store, store.owner.writes, name, batched=store.layout != "table")
    else:
        leaf = Leaf(copy(store), None, name, batched=True)
    state.copies[id(store)] = leaf
    return leaf


def value_of(array: NDArray, role: str, whole: bool) -> Value:
    """The array as an input of the graph, in which it is one leaf however often it is used."""
    if not isinstance(array, Tracked):
        return _data(array._store, role, whole), 0
    if (value := array._value) is not None:
        node, k = value
        if node.spent:
            return _data(array._store, role), 0
        if k in node.known and node.known[k][0].writes != node.known[k][1]:
            raise InvalidValueError("this array was changed in place after it was recorded. Use its detach().")
        return value
    leaf = array._leaf
    store = leaf.store
    owner = store.base or store
    if owner.exports and leaf.gradient is None:
        return _data(store, leaf.name, whole), 0
    if owner.exports and store.buffers[0].nbytes <= _LARGEST_COPY:
        if not _is_copy(leaf.copy, store):
            leaf.copy = Leaf(copy(store), None, leaf.name, leaf.gradient)
        return leaf.copy, 0
    if leaf.writes is not None and leaf.writes != owner.writes:
        leaf = array._leaf = Leaf(store, owner.writes, leaf.name, leaf.gradient, keyed=leaf.keyed)
    return leaf, 0


def _state_of(array: Any, role: str, updated: bool) -> Value:
    store = array._store
    if not updated:
        return _data(store, role), 0
    earlier = (x for node in state.updating for x, _ in node.inputs if type(x) is Leaf and x.store is store)
    return next(earlier, None) or Leaf(store, None, role), 0


def _line() -> tuple[str, int]:
    frame: Any = sys._getframe(2)
    while frame.f_code.co_filename.startswith(_PACKAGE) and frame.f_back:
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def run(operator: Operator, called: str, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """The recorded result, or None for a call that needs no record."""
    given = (*args, *keywords.values()) if keywords else args
    arrays = [x for x in given if isinstance(x, NDArray)]
    tracked = state.recording and any([isinstance(x, Tracked) for x in arrays])
    if not (tracked or (state.training and operator.trains_differently)):
        return None
    if operator.on_arrays is not None:
        refuse_read(called, given)
        return None
    if keywords.get("out") is not None:
        raise UnsupportedError(f"{called}: out= cannot be recorded. Use the result.")
    kinds = [kind_of(x) if isinstance(x, NDArray) else (type(x), x) for x in given]
    twins = [[x is y for y in arrays].index(True) for x in arrays] if len(arrays) > 1 else ()
    key: Hashable = (operator, state.training, *keywords, *kinds, *twins)
    try:
        form = _forms.get(key)
    except TypeError:  # a list or one of NumPy's arrays is among the arguments
        form = key = None
    if form is None:
        unused = ("name", "out", *(() if "dtype" in operator.parameters or keywords.get("dtype") else ("dtype",)))
        inputs, attrs = calls.split_arguments(
            operator, called, args, {k: keywords[k] for k in keywords if k not in unused}
        )
        if not all(isinstance(x, NDArray) for x in inputs.values()):
            inputs = _as_arrays(inputs, called, operator)
            key, arrays = None, list(inputs.values())
        form = _form(operator, inputs, attrs, arrays)
        if key is not None:
            remember(_forms, key, form, _MOST_REMEMBERED)
    results = _record(form, arrays)
    if not state.recording:
        results = [wrap(x._store) for x in results]
    return results[0] if len(results) == 1 else results


def _as_arrays(inputs: dict[str, Any], called: str, operator: Operator) -> dict[str, Any]:
    """Only the dtype of the arrays matters to the conversion of the others, so they stay uncomputed."""
    stand_ins = {role: np.zeros(1, x.dtype) if isinstance(x, NDArray) else x for role, x in inputs.items()}
    stores = _running._stores(stand_ins, called, operator.ids)
    return {role: x if isinstance(x, NDArray) else wrap(s) for (role, x), s in zip(inputs.items(), stores, strict=True)}


def _record(form: _Form, arrays: list[Any]) -> list[Any]:
    operation = form.operation
    auxiliary = operation.operator.auxiliary
    inputs = [
        _state_of(arrays[k], role, operation.stateful) if role in auxiliary else value_of(arrays[k], role, form.whole)
        for k, role in zip(form.order, operation.roles, strict=True)
    ]
    if operation.random:
        inputs.append((Leaf(Store("dense", (1,), [np.array([seeds.next_seed()], "int64")]), None, "seed"), 0))
    node = Application(operation, inputs, _line())
    if operation.stateful:
        states = set(node.states())
        node.after = next((other for other in reversed(state.updating) if states.intersection(other.states())), None)
        state.updating.append(node)
        _computing.WaitingStates(state.updating).mark(True)
    results = [recorded((node, k), kind) for k, kind in enumerate(form.outputs)]
    state.unread += map(weakref.ref, results)
    return results


def _number(value: float, dtype: str) -> Any:
    with np.errstate(over="ignore"):
        array = wrap(Store("dense", (1,), [np.array([value], dtype)]))
    return Tracked.make(array, Leaf(array._store, None, "number"))


def combine(family: str, lhs: Any, rhs: Any, keywords: dict[str, Any]) -> Any:
    """One of Python's operators. A number is an input where it can be, so that a new one is no new program."""
    if not (state.recording and (isinstance(lhs, Tracked) or isinstance(rhs, Tracked))):
        return None
    operator, args = arithmetic.choose_operator(family, lhs, rhs)
    if operator is not FAMILIES[family].arrays:
        kind, scalar = Kind(*kind_of(args[0])), operator.parse({"scalar": args[1]})["scalar"]
        if _running._as_data(operator, kind, scalar):  # type: ignore[arg-type]
            number = _number(scalar, kind.dtype)
            operator, args = FAMILIES[family].arrays, (number, rhs) if args[0] is rhs else (lhs, number)
    return run(operator, operator.name, args, keywords)


def in_place(function: Any, symbol: str, target: Any, other: Any) -> Any:
    """`target += other` and its kin. The target becomes the recorded result."""
    if not (state.recording and (isinstance(target, Tracked) or isinstance(other, Tracked))):
        return None
    is_view = "_store" in vars(target) and target._store.base is not None
    if is_view or (isinstance(target, Tracked) and target._value is None):
        refuse_write(target, other)
    result = function(target, other)
    if (result.shape, result.dtype) != (target.shape, target.dtype):
        raise ShapeError(
            f"{symbol} gives {result.shape} {result.dtype}, and the target is {target.shape} {target.dtype}"
        )
    _replace_contents(target, result)
    state.unread.append(weakref.ref(target))
    return target


def _replace_contents(target: Any, result: Any) -> None:
    """Make `target` the same recorded array as `result`, under every name by which the caller holds it.

    Its class changes too, since only a `Tracked` array is recorded and a plain one pays nothing for the tape.
    """
    target.__class__ = type(result)
    target.__dict__ = vars(result)
