"""The scopes, `attach_grad` and `backward`."""

from __future__ import annotations

import weakref
from typing import Any

from graphc.autograd import _computing
from graphc.autograd._tape import Gradient, Leaf, state
from graphc.autograd._tracked import Tracked
from graphc.ndarray import NDArray, _running
from graphc.ndarray._convert import as_store, wrap
from graphc.runtime.errors import InvalidTypeError, InvalidValueError, ShapeError
from graphc.runtime.ir.expr import FLOATS
from graphc.runtime.memory.store import LAYOUT_OF_STYPE, Store


class _Scope:
    """None leaves a setting as it is."""

    def __init__(self, recording: bool | None, training: bool) -> None:
        self._recording, self._training = recording, bool(training)
        self._before: list[tuple[bool, bool]] = []

    def __enter__(self) -> None:
        if self._recording and not state.recording:
            if state.updating:
                _computing.WaitingStates(state.updating).flush()
            if state.unread:
                state.unread[:] = map(weakref.ref, _computing.unread())
        self._before.append((state.recording, state.training))
        _running.scopes.append(None)
        state.training = self._training
        if self._recording is not None:
            state.recording = self._recording

    def __exit__(self, *error: Any) -> None:
        state.recording, state.training = self._before.pop()
        _running.scopes.pop()
        if not state.recording:
            state.copies.clear()


def record(train_mode: bool = True) -> _Scope:
    """Inside `with record():`, operations on arrays that have a gradient are noted, so that `backward` can follow."""
    return _Scope(True, train_mode)


def pause(train_mode: bool = False) -> _Scope:
    """Inside `with pause():`, nothing is recorded."""
    return _Scope(False, train_mode)


def train_mode() -> _Scope:
    """Inside it, `Dropout` and `BatchNorm` act as in training."""
    return _Scope(None, True)


def predict_mode() -> _Scope:
    """Inside it, `Dropout` and `BatchNorm` act as in prediction."""
    return _Scope(None, False)


def is_recording() -> bool:
    """Whether this thread is inside `record`."""
    return state.recording


def is_training() -> bool:
    """Whether this thread is in training mode."""
    return state.training


def checked_request(grad_req: Any) -> str:
    if grad_req not in ("write", "add", "null"):
        raise InvalidValueError(f"grad_req is {grad_req!r}; expected 'write', 'add' or 'null'")
    return grad_req


def checked_stype(stype: Any, what: str) -> str:
    if not isinstance(stype, str) or stype not in LAYOUT_OF_STYPE:
        raise InvalidValueError(f"{what} is {stype!r}; expected 'default', 'row_sparse' or 'csr'")
    return stype


def attach_grad(array: Any, grad_req: str, stype: str | None, name: str = "array") -> None:
    store, gradient = array._store, None
    stype = checked_stype(store.stype if stype is None else stype, "the gradient's stype")
    if checked_request(grad_req) != "null":
        if store.dtype not in FLOATS:
            raise InvalidTypeError(f"{name} holds {store.dtype}, and only floats have a gradient")
        if stype == "csr" and len(store.shape) != 2:
            raise ShapeError(f"the gradient of {name} has shape {store.shape}, and cannot be csr")
        gradient = Gradient(wrap(Store.zeros(LAYOUT_OF_STYPE[stype], store.shape, store.dtype)), grad_req)
    store.make_table()
    Tracked.make(array, Leaf(store, store.owner.writes, name, gradient))


def backward(heads: Any, head_grads: Any = None, retain_graph: bool = False, train_mode: bool = True) -> None:
    """The gradients of the sum of `heads`, an array or a list, each weighted by its entry in `head_grads`.

    They are computed when one is read, or inside `Trainer.step`. Operations keep the mode that they were recorded in.
    """
    heads = list(heads) if isinstance(heads, list | tuple) else [heads]
    if not heads or not all(isinstance(head, Tracked) and head._value is not None for head in heads):
        raise InvalidValueError(
            "backward() needs an array that was computed inside autograd.record(), from parameters or from arrays "
            "with attach_grad()"
        )
    if state.waiting is not None:
        state.waiting.flush()
    if head_grads is not None:
        head_grads = [head_grads] if isinstance(head_grads, NDArray) or hasattr(head_grads, "shape") else head_grads
        if len(head_grads) != len(heads):
            raise InvalidValueError(f"there are {len(head_grads)} head_grads for {len(heads)} heads")
        heads = [x if weight is None else _weighted(x, weight) for x, weight in zip(heads, head_grads, strict=True)]
    asked = _computing.Backward([head._value for head in heads], retain_graph)
    if not asked.gradients:
        raise InvalidValueError("backward() found no array with a gradient: call attach_grad(), or check grad_req")
    asked.defer()


def _weighted(head: Any, weight: Any) -> Any:
    weight = wrap(as_store(weight, "the head's gradient"))
    if weight.shape != head.shape:
        raise ShapeError(f"the head's gradient has shape {weight.shape}, and the head {head.shape}")
    with record():
        return head if head._value[0].spent else head * weight
