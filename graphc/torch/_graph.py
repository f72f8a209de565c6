"""Names a capture's tensors, and turns its fx graph into a graph of graphc's."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import torch

from graphc._engine.arguments import Arguments
from graphc.passes.ir.graph import Entry, Variable
from graphc.passes.model.inputs import Spec
from graphc.runtime.errors import UNKNOWN, Location, UnsupportedError
from graphc.torch._aten import DTYPES, location_of
from graphc.torch._eager import Trial
from graphc.torch._export import Export
from graphc.torch._tensors import require_supported


@dataclass
class Inputs:
    """`entries` has one for each placeholder. `batch` names the tensors of a call, and `held` those of the model."""

    entries: list[Entry]
    batch: list[str]
    held: dict[str, torch.Tensor]
    specs: dict[str, Spec]

    def specs_of(self, arguments: Arguments) -> dict[str, Spec]:
        return {name: self.specs[name] for name in arguments.variables}


def variable(name: str, example: torch.Tensor, location: Location, flexible: bool) -> tuple[Entry, Spec]:
    """Only the first axis is free to begin with, since fixed sizes give better code. The engine frees the others."""
    require_supported(example, name)
    dense, dtype = example.layout is torch.strided, DTYPES[example.dtype]
    source = Variable(name, location, None if example.dim() else (), dtype, None if dense else "csr")
    layout = "dense" if dense else "csr"
    return Entry(source), Spec(tuple(example.shape), dtype, layout, int(flexible and example.dim() > 0), location)


def inputs_of(
    exported: Export, trial: Trial, batch: Sequence[torch.Tensor], paths: Sequence[str], model: torch.nn.Module
) -> Inputs:
    known = {id(x): name for name, x in (*model.named_parameters(), *model.named_buffers())}
    found, by_source = Inputs([], [], {}, {}), dict[object, Entry]()
    for node, source in zip(exported.module.graph.find_nodes(op="placeholder"), exported.inputs, strict=True):
        is_fed = isinstance(source, int)
        if (key := ("batch", source) if is_fed else id(source)) not in by_source:
            if isinstance(source, int):
                found.batch.append(name := _unused(paths[source], found.specs))
            else:
                name = known.get(id(source)) or trial.reach.paths.get(id(source), "constant").removeprefix("model.")
                found.held[name := _unused(name, found.specs)] = source
            location = next(map(location_of, node.users), UNKNOWN)
            tensor = batch[source] if isinstance(source, int) else source
            by_source[key], found.specs[name] = variable(name, tensor, location, is_fed)
        found.entries.append(by_source[key])
    return found


def _unused(name: str, taken: Mapping[str, object]) -> str:
    return next(new for k in range(1, len(taken) + 2) if (new := f"{name} #{k}" if k > 1 else name) not in taken)


def require_leaves(tensors: Iterable[tuple[str, torch.Tensor]]) -> None:
    for name, tensor in tensors:
        if tensor.requires_grad and not tensor.is_leaf:
            raise UnsupportedError(
                f"{name} was computed from parameters outside loss_fn, and the step would give those no gradient. "
                "Compute it inside loss_fn, or detach() it."
            )
