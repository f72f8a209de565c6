"""Runs the user's function once in PyTorch, with dropout off, to learn what it reads and what it should give.

The run leaves no trace: tensors, Python values and random streams are put back as they were.
"""

from __future__ import annotations

import sys
import traceback
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction
from torch.nn.modules import module as torch_module
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from graphc.runtime.errors import (
    UNKNOWN,
    GraphcError,
    IdError,
    InvalidTypeError,
    InvalidValueError,
    Location,
    UnsupportedError,
)
from graphc.torch._reach import Reach, is_library
from graphc.torch._tensors import require_supported

_TO_PYTHON = frozenset({"__bool__", "__int__", "__index__", "__float__", "item", "tolist"})
_GLOBAL_HOOKS = [f"_global_{way}{when}_hooks" for way in ("forward", "backward") for when in ("", "_pre")]
_TO_NUMPY = frozenset({"numpy", "__array__", "__dlpack__"})
_NO_MEMORY = ("DefaultCPUAllocator", "std::bad_alloc")
_OWN_GRADIENTS = frozenset({"register_hook", "backward", "grad", "retain_grad"})


def model_line(frame: FrameType | None) -> Location:
    """The innermost line of the model's own code, from that frame outwards."""
    while frame is not None and is_library(frame.f_globals):
        frame = frame.f_back
    return UNKNOWN if frame is None else Location(frame.f_code.co_filename, frame.f_lineno)


def cited(location: Location) -> str:
    return f"{location}  {location.source}".rstrip()


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    """Of the arguments or the result of one of PyTorch's functions."""
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)


class _Calls(TorchFunctionMode):
    """Sees each call of PyTorch that the model makes, and notes the tensors that neither the batch nor a call made."""

    def __init__(self, given: Iterable[torch.Tensor], saved: Saved) -> None:
        super().__init__()
        self._known = weakref.WeakValueDictionary({id(x): x for x in given})
        self.outside: dict[int, tuple[weakref.ref[torch.Tensor], Location]] = {}
        self.saved, self.reads_values, self.current = saved, False, ""
        self.refused: list[str] = []

    def __torch_function__(self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        for tensor in tensors_in((args, kwargs)):
            if id(tensor) not in self._known:
                self._known[id(tensor)] = tensor
                self.outside[id(tensor)] = weakref.ref(tensor), model_line(sys._getframe())
                self.saved.guard(tensor)
        self.reads_values |= name in _TO_PYTHON
        if name in _TO_NUMPY:
            self._refuse("it hands a tensor to NumPy, whose work cannot be captured; write it with tensors")
        elif name in _OWN_GRADIENTS:
            self._refuse(f"{name}() would be skipped, since the compiled step makes the gradients itself")
            if name == "backward":
                return None
        elif function == torch.Tensor.data.__set__:  # type: ignore[attr-defined]
            function, args = torch.Tensor.copy_, (args[0].detach(), args[1].detach())
        elif "dropout" in name and name != "native_dropout":
            return args[0] if args else kwargs["input"]
        self.current = name
        result = function(*args, **kwargs)
        self._known.update({id(x): x for x in tensors_in(result)})
        return result

    def _refuse(self, reason: str) -> None:
        self.refused.append(f"{cited(model_line(sys._getframe()))}\n  {reason}.")


class Saved(TorchDispatchMode):
    """Copies a guarded tensor just before an operator first writes to its memory."""

    def __init__(self) -> None:
        super().__init__()
        self._guarded: dict[int, list[weakref.ref[torch.Tensor]]] = {}
        self._copies: list[tuple[torch.Tensor, torch.Tensor]] = []
        self.inside_layer: Callable[[], bool] = lambda: False

    def guard(self, tensor: torch.Tensor) -> None:
        if tensor.layout is torch.strided and tensor.is_cpu and not torch.nn.parameter.is_lazy(tensor):
            self._guarded.setdefault(tensor.untyped_storage().data_ptr(), []).append(weakref.ref(tensor))

    def __torch_dispatch__(self, operator: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if operator is torch.ops.aten.bernoulli_.float and self.inside_layer():
            return args[0].fill_(args[1] if args[1:] else 0.5)  # the dropout of attention, which divides by this next
        for k, argument in enumerate(operator._schema.arguments):
            # Batch normalization writes its statistics, and does not say so.
            if argument.is_write or argument.name in ("running_mean", "running_var"):
                for tensor in tensors_in(args[k] if k < len(args) else kwargs.get(argument.name)):
                    self._save(tensor)
        return operator(*args, **kwargs)

    def _save(self, written: torch.Tensor) -> None:
        found = self._guarded.pop(written.untyped_storage().data_ptr(), ()) if written.layout is torch.strided else ()
        self._copies += [(x, x.detach().clone()) for reference in found if (x := reference()) is not None]

    def restore(self) -> None:
        for tensor, copy in reversed(self._copies):
            with torch.inference_mode(tensor.is_inference()):
                tensor.detach().copy_(copy)


@dataclass
class Trial:
    """`tensors` are those that the function reads beside its batch, each with the line of its first use."""

    result: Any
    tensors: list[tuple[torch.Tensor, Location]]
    grads: dict[int, torch.Tensor]  # by the ids of the tensors that get one
    reach: Reach
    reads_values: bool  # into Python, as a branch on data does


@contextmanager
def same_draws() -> Iterator[None]:
    """Every block draws the same numbers, and leaves PyTorch's stream where it was."""
    with torch.random.fork_rng(devices=[]):
        yield


def fresh(batch: Iterable[torch.Tensor]) -> list[torch.Tensor]:
    """Copies, which the model may edit in place, and which are distinct even if the tensors are not."""
    return [
        x.detach().clone(memory_format=torch.contiguous_format) if x.layout is torch.strided else x.detach().clone()
        for x in batch
    ]


def try_out(
    function: Callable[[list[torch.Tensor]], Any],
    batch: Sequence[torch.Tensor],
    roots: Sequence[tuple[str, Any]],
    trained: Sequence[torch.Tensor] | None,
) -> Trial:
    """`roots` lead to the Python values that the function can read. With `trained`, its result holds a loss."""
    hooks = [(f"PyTorch's {name}", getattr(torch_module, name)) for name in _GLOBAL_HOOKS]
    reach, given, saved = Reach([*roots, *hooks]), fresh(batch), Saved()
    _require_usable(reach)
    calls = _Calls(given, saved)
    saved.inside_layer = lambda: not calls.current.startswith("bernoulli")
    try:
        with same_draws(), torch.inference_mode(False), torch.set_grad_enabled(trained is not None):
            with saved, calls, reach.following():
                result = function(given)
            _require_capturable(reach, calls.refused)
            grads = {} if trained is None else _gradients(loss_of(result), trained)
    except (RuntimeError, IndexError) as error:
        if isinstance(error, GraphcError) or is_out_of_memory(error):
            raise
        _require_capturable(reach, calls.refused)
        raise _failure(error, calls.current) from error
    finally:
        saved.restore()
        for stream in reach.streams:
            if stream.has_moved():
                stream.rewind()
        reach.undo()
    tensors = [(x, line) for reference, line in calls.outside.values() if (x := reference()) is not None]
    return Trial(result, tensors, grads, reach, calls.reads_values)


def _require_usable(reach: Reach) -> None:
    for module, path in reach.modules:
        for name, tensor in (*module._parameters.items(), *module._buffers.items()):
            if tensor is not None and torch.nn.parameter.is_lazy(tensor):
                raise InvalidValueError(f"{path}.{name} has no shape yet. Call the model once before compiling it.")
            if tensor is not None and (not tensor.is_cpu or tensor.is_floating_point() and tensor.element_size() < 4):
                require_supported(tensor, f"{path}.{name}")


def _require_capturable(reach: Reach, refused: Sequence[str]) -> None:
    if refused:
        raise UnsupportedError("the model cannot be compiled:\n" + "\n".join(dict.fromkeys(refused)))
    for stream in reach.streams:
        if stream.has_moved():
            raise UnsupportedError(
                f"the model draws from {stream.path}, and a compiled call would repeat the first draw for ever. Draw "
                "with torch.rand or torch.randint and no generator=, or pass the numbers in with the batch."
            )
    owners = [(vars(module), "", path) for module, path in reach.modules]
    for attributes, prefix, path in (*owners, (vars(torch_module), "_global", "every module")):
        for hook in (
            *attributes[f"{prefix}_forward_hooks"].values(),
            *attributes[f"{prefix}_forward_pre_hooks"].values(),
        ):
            code = _function_of(hook)
            if code is not None and code.__code__ in reach.returned_none and not is_library(code.__globals__):
                raise UnsupportedError(
                    f"the forward hook {code.__qualname__} on {path} returns nothing, and a compiled call would skip "
                    "it. Remove the hook, and return what it looks at from the model."
                )
        if torch.is_grad_enabled() and any(attributes[f"{prefix}_backward{when}_hooks"] for when in ("", "_pre")):
            raise UnsupportedError(f"{path} has a backward hook, which the compiled step would skip. Remove it.")


def _function_of(hook: Any) -> Any:
    hook = getattr(hook, "func", hook)
    return next((f for f in (hook, type(hook).__call__) if hasattr(f, "__code__")), None)


def loss_of(result: Any) -> torch.Tensor:
    loss = result[0] if isinstance(result, tuple | list) and result else result
    if not isinstance(loss, torch.Tensor):
        raise InvalidTypeError(
            f"loss_fn returns a {type(loss).__name__}; expected the loss as a tensor, or a tuple that starts with it"
        )
    return loss


def _gradients(loss: torch.Tensor, trained: Sequence[torch.Tensor]) -> dict[int, torch.Tensor]:
    if loss.numel() != 1:
        raise InvalidValueError(f"the loss has shape {tuple(loss.shape)}; expected one number, such as its mean")
    seen, waiting = set(), [loss.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [before for before, _ in node.next_functions]
            if isinstance(node, BackwardCFunction):
                raise UnsupportedError(
                    f"{type(node).__name__.removesuffix('Backward')} is a torch.autograd.Function, whose backward() "
                    "the compiled step would skip. Write it with detach(), as in x + (y - x).detach()."
                )
    wanted = [p for p in trained if p.requires_grad]
    for p in wanted:
        if p._backward_hooks or p._post_accumulate_grad_hooks:
            raise UnsupportedError(
                f"a parameter of shape {tuple(p.shape)} has a hook on its gradient, which the compiled step would "
                "skip. Remove it."
            )
    found = torch.autograd.grad(loss, wanted, allow_unused=True) if wanted and loss.requires_grad else ()
    if not (grads := {id(p): grad for p, grad in zip(wanted, found, strict=False) if grad is not None}):
        raise InvalidValueError("the loss depends on none of the optimizer's parameters that require a gradient")
    return grads


def failing_line(error: BaseException) -> Location:
    """The innermost line of the model's own code that the error came through."""
    lines = [(f, n) for f, n in traceback.walk_tb(error.__traceback__) if not is_library(f.f_globals)]
    return Location(lines[-1][0].f_code.co_filename, lines[-1][1]) if lines else UNKNOWN


def is_out_of_memory(error: BaseException) -> bool:
    """PyTorch's allocator raises a plain `RuntimeError`."""
    return isinstance(error, MemoryError) or any(words in str(error) for words in _NO_MEMORY)


def _failure(error: Exception, called: str) -> GraphcError:
    message = f"PyTorch cannot run the model on this batch. Nothing was updated.\n{cited(failing_line(error))}\n  "
    is_id = isinstance(error, IndexError) or any(words in str(error) for words in ("out of bounds", "out of range"))
    return (IdError if is_id else InvalidValueError)(f"{message}{called or type(error).__name__}: {error}")
