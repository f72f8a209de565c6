"""`compile_step` and `compile_forward`: functions that capture a model when no earlier capture serves a call."""

from __future__ import annotations

import inspect
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from numbers import Real
from operator import attrgetter
from typing import Any, NoReturn

import torch

from graphc._engine.compiled import Compiled
from graphc._explain import Described
from graphc.passes.model.inputs import Spec
from graphc.runtime.errors import (
    GraphcError,
    IdError,
    InvalidTypeError,
    InvalidValueError,
    OutOfMemoryError,
    UnsupportedError,
    user_location,
)
from graphc.runtime.process import collector
from graphc.runtime.process.forking import new_lock
from graphc.torch._aten import ASSUMED, SIZE_FROM_VALUES
from graphc.torch._capture import Call, Capture
from graphc.torch._eager import is_out_of_memory
from graphc.torch._nests import Setting, described, flatten
from graphc.torch._optimizers import Optimizers
from graphc.torch._tensors import require_supported

_MOST_CAPTURES = 32  # the one that has served least recently makes way
_WARNED_AT = 8
_facts = attrgetter("shape", "dtype", "layout", "is_cpu", "requires_grad")


class RecaptureWarning(UserWarning):
    """A model has been captured many times, since something that it depends on keeps changing."""


class _Captured(Described):
    """The reports describe the last call's program. Given arguments, they compile for those, and run nothing."""

    def __init__(
        self, model: torch.nn.Module, function: Callable[..., Any] | None, optimizers: Optimizers | None
    ) -> None:
        if not isinstance(model, torch.nn.Module):
            raise InvalidTypeError(f"model is a {type(model).__name__}; expected a torch.nn.Module")
        self._model, self._function, self._optimizers = model, function, optimizers
        self._captures: list[Capture] = []
        self._lock = new_lock()
        self._count = 0
        self._fixes_integers = False  # as a model needs that takes a size from a tensor's values

    def __reduce__(self) -> NoReturn:
        raise UnsupportedError("a compiled function cannot be pickled or copied. Send the model, and compile it again.")

    @property
    def captures(self) -> int:
        """How many times the model has been captured and compiled."""
        return self._count

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        call, failed = self._call(args, kwargs), list[Capture]()
        with self._lock:
            while True:
                count, capture = self._count, self._capture_for(call, failed)
                try:
                    return capture.run(call)
                except (InvalidValueError, IdError) as error:
                    # Past a branch that the batch does not take, anything may fail.
                    if not capture.assumes or (self._count > count and ASSUMED not in error.message):
                        raise
                    if self._count > count:
                        raise UnsupportedError(
                            "the model branches on a value that is not the same from one run to the next, such as a "
                            "random one, or takes it with float(). Choose with torch.where, and take a number with "
                            f".item(). {error.message}"
                        ) from None
                    failed.append(capture)

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        if torch.is_autocast_enabled("cpu"):
            raise UnsupportedError("graphc does not compute in half precision; call it outside torch.autocast")
        batch: list[Any] = []
        try:
            structure = flatten((args, kwargs), batch)
        except RecursionError:
            raise InvalidValueError("an argument contains itself; pass its tensors in a dict") from None
        ids = list(map(id, batch))
        firsts = list(map(ids.index, ids)) if len(set(ids)) < len(ids) else None
        try:
            return Call(structure, batch, list(map(_facts, batch)), firsts)
        except (AttributeError, RuntimeError):
            self._named(Call(structure, batch, []))
            raise

    def _capture_for(self, call: Call, failed: Sequence[Capture]) -> Capture:
        captures, reason = self._captures, None
        for k, capture in enumerate(captures):
            objection = "a tensor's value that the model branches on" if capture in failed else capture.objection(call)
            if objection is None:
                if k:
                    captures.insert(0, captures.pop(k))
                return capture
            reason = reason or objection
        paths, settings = self._named(call)
        function = self._model if self._function is None else partial(self._function, self._model)
        roots = [("model", self._model), ("the function", self._function), *settings]
        for capture in captures:  # it may never serve again, as when the first call has given the model an attribute
            capture.function.release_scratch()
        with torch.inference_mode(False), collector.paused(), _explaining_memory():
            made = partial(Capture, function, self._model, self._optimizers, call, paths, roots)
            try:
                capture = made(self._fixes_integers)
            except UnsupportedError as error:
                if self._fixes_integers or SIZE_FROM_VALUES not in error.message:
                    raise
                self._fixes_integers, capture = True, made(True)
        self._captures, self._count = [capture, *captures][:_MOST_CAPTURES], self._count + 1
        if self._count == _WARNED_AT:
            message = (
                f"the model has been captured {self._count} times, and each takes seconds. This time {reason} had "
                "changed. Pass a number that changes as a tensor, pad a size that the model's code depends on, and "
                "choose by a tensor's values with torch.where."
            )
            warnings.warn_explicit(message, RecaptureWarning, *user_location())
        return capture

    def _named(self, call: Call) -> tuple[list[str], list[Setting]]:
        """The paths of a call's tensors, which are checked, and its settings, by the function's own names for them."""
        assert call.structure is not None
        (_, _, _, args), (_, _, keywords, kwargs) = call.structure[3]
        names = _positional_names(self._function)[1:] if self._function else _positional_names(self._model.forward)
        names = [names[k] if k < len(names) else f"args[{k}]" for k in range(len(args))]
        parts = zip((*names, *keywords), (*args, *kwargs), strict=True)
        found = [item for name, part in parts for item in described(part, name)]
        paths = [item for item in found if isinstance(item, str)]
        for path, tensor in zip(paths, call.batch, strict=True):
            require_supported(tensor, path)
            if tensor.requires_grad and self._optimizers is not None:
                raise UnsupportedError(
                    f"{path} requires a gradient, and the step gives one only to parameters. Compute it inside "
                    "loss_fn, or detach() it."
                )
        return paths, [item for item in found if isinstance(item, Setting)]

    def _described(self, /, *args: Any, **keywords: Any) -> Compiled:
        with self._lock:
            if args or keywords:
                capture = self._capture_for(call := self._call(args, keywords), ())
                capture.function.use(capture.feed(call))
            elif not self._captures:
                raise InvalidValueError("nothing has been compiled yet. Call it once, or pass a batch here.")
            return self._captures[0].function


@contextmanager
def _explaining_memory() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if isinstance(error, GraphcError) or not is_out_of_memory(error):
            raise
        raise OutOfMemoryError(
            "there is not enough memory to capture the model, which runs it once in eager PyTorch. Nothing was "
            "updated. If it is the batch that takes the memory, make the first call with a few rows: later batches "
            f"may be larger.\n  {error}"
        ) from error


def _positional_names(function: Callable[..., Any]) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # a builtin
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


class CompiledStep(_Captured):
    """What `compile_step` returns. Calling it takes one training step, and returns what `loss_fn` does."""


class CompiledForward(_Captured):
    """What `compile_forward` returns. Calling it gives the model's result, with no gradients."""

    @contextmanager
    def _for_export(self) -> Iterator[tuple[Compiled, dict[str, Spec], list[str]]]:
        """For `graphc.onnx.export`, which writes the program of the last call."""
        with self._lock:
            if not self._captures:
                raise InvalidValueError("nothing has been compiled yet. Call it with a batch, and then export.")
            yield self._captures[0].for_export()


def compile_step(
    model: torch.nn.Module,
    loss_fn: Callable[..., Any],
    optimizer: torch.optim.Optimizer | Sequence[torch.optim.Optimizer],
    clip_grad_norm: float | None = None,
    lazy_update: bool = False,
) -> CompiledStep:
    """A function that does `zero_grad()`, `loss_fn(model, *args, **kwargs).backward()` and `optimizer.step()`.

    `loss_fn` returns the loss, or a tuple that starts with it. Parameters, buffers and the optimizer's state are
    updated in place. `clip_grad_norm` limits the joint L2 norm of the gradients. With `lazy_update`, the optimizer
    leaves alone the rows of a table that the batch did not read, which trains a different model unless it would
    anyway. The first call compiles.
    """
    if not callable(loss_fn):
        raise InvalidTypeError(f"loss_fn is {loss_fn!r:.80}; expected a function of the model and a batch")
    if type(loss_fn).__module__ == "torch.nn.modules.loss":
        raise InvalidTypeError(
            f"loss_fn is called with the model and the batch. Write it as "
            f"lambda model, x, y: criterion(model(x), y), where criterion is the {type(loss_fn).__name__}."
        )
    if clip_grad_norm is not None and not (isinstance(clip_grad_norm, Real) and 0 < clip_grad_norm <= math.inf):
        raise InvalidValueError(f"clip_grad_norm is {clip_grad_norm!r}; expected a positive number, or None")
    if not isinstance(lazy_update, bool):
        raise InvalidTypeError(f"lazy_update is {lazy_update!r}; expected True or False")
    return CompiledStep(model, loss_fn, Optimizers(optimizer, clip_grad_norm, lazy_update))


def compile_forward(model: torch.nn.Module, forward_fn: Callable[..., Any] | None = None) -> CompiledForward:
    """A function that does `model(*args, **kwargs)` under `torch.no_grad()`, or `forward_fn(model, *args, **kwargs)`.

    It reads the model's weights in place, and follows `train()` and `eval()`. The first call compiles.
    """
    if forward_fn is not None and not callable(forward_fn):
        raise InvalidTypeError(f"forward_fn is {forward_fn!r:.80}; expected a function of the model and a batch")
    return CompiledForward(model, forward_fn, None)
