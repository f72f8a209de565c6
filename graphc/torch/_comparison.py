"""Compares a capture's results and gradients with eager PyTorch's, once, with dropout off and the same other draws."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from graphc._engine.arguments import Arguments
from graphc._engine.compiled import Compiled
from graphc.passes.ir.mode import SEED
from graphc.passes.model.assembly import Wanted
from graphc.runtime.errors import UNKNOWN, UnsupportedError
from graphc.runtime.memory.store import Store
from graphc.torch._aten import translate
from graphc.torch._eager import Trial, cited
from graphc.torch._export import Export
from graphc.torch._graph import Inputs, variable
from graphc.torch._nests import described, flatten
from graphc.torch._randomness import without_randomness
from graphc.torch._tensors import as_tensor, copied, shared

# A difference is measured by its L2 norm. It may be this share of the value's own norm, and of the largest gradient's,
# since a gradient that is zero in exact arithmetic is only noise.
_OF_OWN, _OF_LARGEST = 1e-3, 1e-5
# Rounding can do more, where a ReLU's input is almost zero or a model is ill-conditioned. So a larger difference is
# compared with how far PyTorch's own result moves when each parameter changes by a few roundings.
_NUDGES, _ROUNDINGS, _OF_MOVEMENT = 8, 16, 4


def compare(
    exported: Export,
    inputs: Inputs,
    batch: Sequence[torch.Tensor],
    trial: Trial,
    try_again: Callable[[], Trial],
) -> None:
    """Raises an error that names what differs."""
    trained = {name: x for name, x in inputs.held.items() if id(x) in trial.grads}
    got, want = _compiled_values(exported, inputs, batch, trained), _eager_values(trial, trained)
    if len(got) != len(want):
        raise UnsupportedError("the model returns other things from one call to the next, so it cannot be captured")
    norms = {name: _norm(value) for name, value in want.items()}
    floor = _OF_LARGEST * max([norms[f"the gradient of {name}"] for name in trained], default=0)
    errors = {name: _distance(value, want[name]) for name, value in zip(want, got, strict=True)}
    floors = dict.fromkeys(want, 1e-6) | {f"the gradient of {name}": floor for name in trained}
    wrong = [name for name in want if not errors[name] <= _OF_OWN * norms[name] + floors[name]]
    del got  # each run's gradients take as much memory as the model

    def movements() -> dict[str, float]:
        again = _eager_values(try_again(), trained)
        return {name: _distance(again[name], want[name]) for name in wrong if name in again}

    moved = movements() if wrong else {}
    repeats = all(moved.get(name, math.inf) <= errors[name] / 100 < math.inf for name in wrong)
    for seed in range(_NUDGES if wrong and repeats else 0):
        with _nudged([x for x in inputs.held.values() if isinstance(x, torch.nn.Parameter)], seed):
            moved = movements()
        wrong = [name for name in wrong if errors[name] > _OF_MOVEMENT * moved.get(name, 0)]
        if not wrong:
            break
    if wrong:
        lines = {f"the gradient of {name}": inputs.specs[name].location for name in trained}
        listed = (
            f"\n  {name} is off by {errors[name]:.3g}, where its norm is {norms[name]:.3g}"
            + (f". It is first read at {cited(lines[name])}" if name in lines else "")
            for name in wrong[:10]
        )
        raise UnsupportedError(
            f"the compiled model does not agree with PyTorch on this batch, so nothing was updated:{''.join(listed)}\n"
            "Either the model does something that a capture cannot see, such as drawing numbers outside PyTorch, or "
            "this is a fault in graphc."
        )


def _eager_values(trial: Trial, trained: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    leaves: list[Any] = []
    paths = [path for path in described(flatten(trial.result, leaves), "the result") if isinstance(path, str)]
    values = {path: leaf.detach() for path, leaf in zip(paths, leaves, strict=True)}
    grads = {name: trial.grads[id(x)] for name, x in trained.items() if id(x) in trial.grads}
    return values | {f"the gradient of {name}": grad for name, grad in grads.items()}


def _compiled_values(
    exported: Export, inputs: Inputs, batch: Sequence[torch.Tensor], trained: Mapping[str, torch.Tensor]
) -> list[torch.Tensor]:
    module, draws = without_randomness(exported, batch)
    entries, specs = list(inputs.entries), dict(inputs.specs)
    tensors = {**inputs.held, **dict(zip(inputs.batch, batch, strict=True)), **draws}
    for name, draw in draws.items():
        entry, specs[name] = variable(name, draw, UNKNOWN, True)
        entries.append(entry)
    made = translate(module, entries)
    arguments = Arguments([x for k, x in enumerate(made.outputs[: exported.results]) if k not in exported.numbers])
    if not arguments.outputs:
        return []
    wanted = {name: Wanted() for name in trained if name in arguments.variables}
    function = Compiled(arguments, {n: specs[n] for n in arguments.variables}, wanted, losses=1, policy="ignore")
    stores = {name: _readable(tensors[name]) for name in arguments.variables}
    stores[SEED] = Store.zeros("dense", (1,), "int64")
    function.gradients(stores) if wanted else function.predict(stores)
    grads = [
        _as_gradient(function.results["grad", name]) if name in wanted else torch.zeros(()).expand(x.shape)
        for name, x in trained.items()
    ]
    return [*map(as_tensor, function.take_outputs()), *grads]


def _readable(tensor: torch.Tensor) -> Store:
    return shared(tensor) if tensor.layout is torch.strided and tensor.is_contiguous() else copied(tensor)


def _as_gradient(store: Store) -> torch.Tensor:
    if store.stype != "row_sparse":
        return as_tensor(store)
    values, rows = map(torch.from_numpy, store.stored_rows())
    return torch.sparse_coo_tensor(rows[None], values, store.shape, check_invariants=False)


def _norm(x: torch.Tensor) -> float:
    """Of the finite elements."""
    values = x.coalesce().values() if x.is_sparse else x.to_dense()
    if not values.is_floating_point():
        return float(values.double().norm())
    if math.isfinite(norm := float(values.norm())):
        return norm
    return float(values.nan_to_num(0, 0, 0).double().norm())


def _distance(got: torch.Tensor, want: torch.Tensor) -> float:
    """Where PyTorch has a NaN or an infinity, anything passes: the zeros of a sparse value do not spread one."""
    if got.shape != want.shape:
        return math.inf
    if not want.is_floating_point():
        return float((got.to_dense() != want.to_dense()).sum())
    difference = (want - got).coalesce().values() if got.is_sparse and want.is_sparse else want.to_dense() - got
    if math.isfinite(distance := float(difference.norm())):
        return distance
    return float((want.to_dense() - got)[want.to_dense().isfinite()].double().norm())


@contextmanager
def _nudged(parameters: Sequence[torch.Tensor], seed: int) -> Iterator[None]:
    generator = torch.Generator().manual_seed(seed)
    before = [(p.detach(), p.detach().clone()) for p in parameters if p.is_floating_point()]
    try:
        for p, _ in before:
            reach = _ROUNDINGS * torch.finfo(p.dtype).eps
            p.mul_(torch.empty_like(p).uniform_(1 - reach, 1 + reach, generator=generator))
        yield
    finally:
        for p, values in before:
            p.copy_(values)
