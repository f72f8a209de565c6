"""Captures the user's function as an fx graph, with `torch.export`. Every tensor that it reads is a placeholder."""

from __future__ import annotations

import logging
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any
from unittest import mock

import torch
import torch._functorch.config
import torch.export._trace
import torch.fx.config
from torch._library.utils import MutationChecker
from torch._subclasses import FakeTensor, FakeTensorMode, meta_utils
from torch.export.graph_signature import InputKind
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP, GuardOnDataDependentSymNode
from torch.overrides import TorchFunctionMode

from graphc.runtime.errors import GraphcError, UnsupportedError
from graphc.torch._aten import FixingIntegers, capturing
from graphc.torch._eager import Trial, cited, failing_line, fresh, model_line, same_draws, tensors_in
from graphc.torch._nests import Structure, flatten
from graphc.torch._reach import Place
from graphc.torch._sequences import capturing_sequences
from graphc.torch._spectra import Spectra


@dataclass
class Export:
    """The graph's outputs are the leaves of `structure`: the function's result, and the values for `writes`."""

    module: torch.fx.GraphModule
    inputs: list[int | torch.Tensor]  # for each placeholder, its position in the batch, or the tensor that it reads
    structure: Structure
    numbers: list[int]  # the outputs that are Python numbers
    writes: list[Place]
    results: int  # how many of the outputs belong to the result

    def examples(self) -> list[torch.Tensor]:
        """The batch's tensors as they were traced, with symbols for the sizes that may change."""
        pairs = zip(self.module.graph.find_nodes(op="placeholder"), self.inputs, strict=True)
        return [node.meta["val"] for node, source in pairs if isinstance(source, int)]

    def views(self) -> dict[int, tuple[torch.Tensor, tuple[Any, ...]]]:
        """The outputs for `writes` that are views of the model's tensors: each tensor, and where the view lies."""
        graph, found = self.module.graph, {}
        pairs = zip(graph.find_nodes(op="placeholder"), self.inputs, strict=True)
        held = [(node.meta["val"], x) for node, x in pairs if not isinstance(x, int) and x.layout is torch.strided]
        outputs: Any = graph.output_node().args[0]
        for k, node in enumerate(outputs[self.results :], self.results):
            view = node.meta.get("val")
            for base, tensor in held if isinstance(view, torch.Tensor) and view.layout is torch.strided else ():
                if view.untyped_storage()._cdata == base.untyped_storage()._cdata:
                    place = view.shape, view.stride(), view.storage_offset() - base.storage_offset()
                    if not all(isinstance(n, int) for n in (*place[0], *place[1], place[2])):
                        raise UnsupportedError(
                            "the model keeps a view of one of its tensors, of a size that may change. Keep a clone."
                        )
                    found[k] = tensor, place
        return found

    def guard(self) -> Callable[[Sequence[int]], bool]:
        """A test of the sizes of all the batch's axes, one after the other: whether the graph is right for them."""
        sizes: list[Any] = [n for x in self.examples() for n in x.shape]
        symbol = next((n for n in sizes if isinstance(n, torch.SymInt)), None)
        if symbol is None:
            return lambda given: list(given) == sizes
        text = symbol.node.shape_env.produce_guards_expression(sizes, ignore_static=False)
        code = compile(text or "True", "<guards on sizes>", "eval")
        return lambda given: eval(code, SYMPY_INTERP, {"L": {f"t{k}": n for k, n in enumerate(given)}})


def _with_each(change: Callable[[torch.Tensor], torch.Tensor], value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(_with_each(change, item) for item in value)
    if type(value) is dict:
        return {key: _with_each(change, item) for key, item in value.items()}
    return change(value) if isinstance(value, torch.Tensor) else value


class _Tracing(TorchFunctionMode):
    """Puts a placeholder in the place of each tensor of the model, wherever it is kept, and notes each node's line."""

    def __init__(self, placeholders: Mapping[int, torch.Tensor]) -> None:
        super().__init__()
        self._placeholders = placeholders
        self._trained = {id(x) for x in placeholders.values() if x.requires_grad}
        self._graph = get_proxy_mode().tracer.graph  # type: ignore[union-attr]

    def replaced(self, value: Any) -> Any:
        return _with_each(lambda x: self._placeholders.get(id(x), x), value)

    def _as_autograd_sees(self, x: torch.Tensor) -> torch.Tensor:
        """Export records neither `inference_mode` nor that a parameter is frozen for a part of the call."""
        is_frozen = id(x) in self._trained and not x.requires_grad
        return x.detach() if is_frozen or (torch.is_inference_mode_enabled() and x.requires_grad) else x

    def __torch_function__(self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        args, kwargs = self.replaced((args, kwargs or {}))
        if getattr(function, "__name__", "") not in ("requires_grad_", "__get__", "__set__"):
            args, kwargs = _with_each(self._as_autograd_sees, (args, kwargs))
        if function == torch.Tensor.data.__set__:  # type: ignore[attr-defined]  # which export would not see
            function, args = torch.Tensor.copy_, (args[0].detach(), args[1].detach())
        result, location = function(*args, **kwargs), None
        for node in reversed(self._graph.nodes):
            if "location" in node.meta:
                break
            node.meta["location"] = location = location or model_line(sys._getframe())
        return result


class _Wrapper(torch.nn.Module):
    """Export takes a module. The user's model is no part of it, so that export leaves the model alone."""

    def __init__(self, run: Callable[..., Any]) -> None:
        super().__init__()
        self.run = run

    def forward(self, batch: list[torch.Tensor], held: list[torch.Tensor]) -> Any:
        return self.run(batch, held)


@contextmanager
def _settings(assuming: bool, training: bool) -> Iterator[None]:
    """With `assuming`, a question about a tensor's values is answered from the real batch, and then asserted."""
    logs = list(map(logging.getLogger, ("torch.fx.experimental.symbolic_shapes", "torch._export.non_strict_utils")))
    levels, before = [log.level for log in logs], torch.fx.config.do_not_emit_stack_traces
    for log in logs:
        log.setLevel(logging.CRITICAL)
    torch.fx.config.do_not_emit_stack_traces = True
    try:
        with (
            torch._functorch.config.patch(fake_tensor_propagate_real_tensors=assuming),
            # PyTorch's comparison of each traced result with the real one would fix the length of every selection.
            mock.patch.object(FakeTensorMode, "_maybe_infer_fake_kernel_from_pytree_out", lambda *given: given[-2]),
            # It would also leave the real twin of a parameter, unlike that of a tensor, unfilled.
            mock.patch.object(meta_utils, "_safe_copy", lambda twin, source: source is None or twin.copy_(source)),
            # And it would take an argument of None for one that an operator has changed.
            mock.patch.object(MutationChecker, "check", lambda _: None),
            # It prints the graph so far when it first meets a question about values.
            mock.patch.object(torch.export._trace, "print", lambda *_, **__: None, create=True),
            torch.inference_mode(False),
            torch.set_grad_enabled(training),
            warnings.catch_warnings(action="ignore"),  # the eager run has given the model's own
            same_draws(),
            capturing(),
        ):
            yield
    finally:
        for log, level in zip(logs, levels, strict=True):
            log.setLevel(level)
        torch.fx.config.do_not_emit_stack_traces = before


def _fixing_integers(function: Callable[[list[torch.Tensor]], Any], batch: list[torch.Tensor]) -> Any:
    with FixingIntegers():
        return function(batch)


def export(
    function: Callable[[list[torch.Tensor]], Any],
    batch: Sequence[torch.Tensor],
    trial: Trial,
    training: bool,
    fixing: bool,
) -> Export:
    """Some code cannot take a symbol for a size, as `np.sqrt(x.size(1))` cannot. Fewer axes are then left free.

    With `fixing`, the graph is right only for the whole numbers that the model reads from this batch's values.
    """
    if fixing:
        function = partial(_fixing_integers, function)
    for free_axes in (sys.maxsize, 1, 0):
        try:
            try:
                return _export(function, batch, trial, training, trial.reads_values, free_axes)
            except GuardOnDataDependentSymNode:
                return _export(function, batch, trial, training, True, free_axes)
        except GraphcError:
            raise
        except Exception as error:
            failure = error
    cause = str(failure).strip().partition("\n")[0]
    raise UnsupportedError(
        f"torch.export cannot capture the model:\n{cited(failing_line(failure))}\n  {type(failure).__name__}: {cause}"
    ) from failure


def _forget_values(examples: Sequence[Any]) -> None:
    """A traced tensor may hold a copy of a table, and so may those that export keeps beside the guards."""
    kept = {x.fake_mode.shape_env for x in examples if isinstance(x, FakeTensor) and x.fake_mode.shape_env}
    for example in (*examples, *(tracked.fake for shapes in kept for tracked in shapes.tracked_fakes or ())):
        if isinstance(example, FakeTensor):
            example.real_tensor = None


def _export(
    function: Callable[[list[torch.Tensor]], Any],
    batch: Sequence[torch.Tensor],
    trial: Trial,
    training: bool,
    assuming: bool,
    free_axes: int,
) -> Export:
    held = [x for x, _ in trial.tensors if x.layout is torch.strided]  # export lifts a sparse one by itself
    facts: list[Any] = []

    def run(given: list[torch.Tensor], placeholders: list[torch.Tensor]) -> tuple[Any, ...]:
        tracing = _Tracing(dict(zip(map(id, held), placeholders, strict=True)))
        try:
            with tracing, capturing_sequences(), Spectra():
                result = function(given)
        finally:
            writes = trial.reach.undo()
        leaves: list[Any] = []
        flatten(result, own := list[Any]())
        structure = flatten((result, [value for _, value in writes]), leaves)
        numbers = [k for k, leaf in enumerate(leaves) if not isinstance(leaf, torch.Tensor)]
        facts[:] = structure, numbers, [place for place, _ in writes], len(own)
        return tuple(tracing.replaced(leaves))

    counts = [min(x.dim(), free_axes) if x.layout is torch.strided else 0 for x in batch]
    free = [dict.fromkeys(range(count), torch.export.Dim.AUTO) or None for count in counts]
    with _settings(assuming, training):
        program = torch.export.export(
            _Wrapper(run), (fresh(batch), held), dynamic_shapes=(free, [None] * len(held)), strict=False
        )
    given = iter([*range(len(batch)), *held])
    inputs = [
        next(given) if spec.kind is InputKind.USER_INPUT else program.constants[spec.target]  # type: ignore[index]
        for spec in program.graph_signature.input_specs
    ]
    examples: list[Any] = []
    for module in program.graph_module.modules():
        for node in module.graph.nodes:  # type: ignore[union-attr]
            examples += tensors_in(node.meta.get("val"))
            if "location" not in node.meta and node.all_input_nodes:  # export adds the assertions afterwards
                node.meta["location"] = node.all_input_nodes[0].meta.get("location")
    _forget_values(examples)
    return Export(program.graph_module, inputs, *facts)
