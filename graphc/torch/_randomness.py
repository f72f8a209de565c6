"""A captured graph with its randomness off, which then has to give what the eager run gave."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import torch

from graphc.torch._eager import fresh, same_draws
from graphc.torch._export import Export


def without_randomness(
    exported: Export, batch: Sequence[torch.Tensor]
) -> tuple[torch.fx.GraphModule, dict[str, torch.Tensor]]:
    """A graph that drops nothing out and takes each other draw from a further placeholder, and the values for those."""
    if not _random_nodes(exported.module):
        return exported.module, {}
    module = _without_dropout(exported.module)
    draws = _draws(exported, batch) if _drawing(module) else []
    _take_draws_from_placeholders(module)
    return module, {f"<draw {k}>": draw for k, draw in enumerate(draws)}


def _without_dropout(module: torch.fx.GraphModule) -> torch.fx.GraphModule:
    module = copy.deepcopy(module)
    for node in _random_nodes(module):
        for k, name in _rates(node):
            node.update_arg(k, 0.0) if k < len(node.args) else node.update_kwarg(name, 0.0)
    return module


def _random_nodes(module: torch.fx.GraphModule) -> list[Any]:
    """Also those of the graphs inside it, as which `torch.no_grad()` blocks are captured."""
    return [
        node
        for part in module.modules()
        for node in part.graph.nodes  # type: ignore[union-attr]
        if isinstance(node.target, torch._ops.OpOverload)
        and (torch.Tag.nondeterministic_seeded in node.target.tags or "dropout" in node.target.name())
    ]


def _rates(node: Any) -> list[tuple[int, str]]:
    """The arguments that say how much an operator drops out."""
    names = ("p",) if "dropout" in node.target.name() else ("dropout", "dropout_p")
    return [(k, argument.name) for k, argument in enumerate(node.target._schema.arguments) if argument.name in names]


def _drawing(module: torch.fx.GraphModule) -> list[Any]:
    return [node for node in _random_nodes(module) if not _rates(node)]


def _draws(exported: Export, batch: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """What each of `_drawing` drew in the eager run, which started from the same place in the stream."""
    module, draws = _without_dropout(exported.module), dict[int, torch.Tensor]()

    def record(k: int, value: torch.Tensor) -> None:
        draws[k] = value.clone()

    for k, node in enumerate(_drawing(module)):
        with node.graph.inserting_after(node):
            node.graph.call_function(record, (k, node))
    for part in module.modules():
        part.recompile()  # type: ignore[operator]
    with same_draws(), torch.no_grad():
        module(*fresh(batch[source] if isinstance(source, int) else source for source in exported.inputs))
    return [draws[k] for k in sorted(draws)]


def _take_draws_from_placeholders(module: torch.fx.GraphModule) -> None:
    """Each of `_drawing` gets a further placeholder, in that order."""
    callers = {
        node.graph.owning_module.get_submodule(attribute.target).graph: node
        for part in module.modules()
        for attribute in part.graph.find_nodes(op="get_attr")  # type: ignore[union-attr, operator]
        for node in attribute.users
    }

    def placeholder(graph: torch.fx.Graph, meta: dict[str, Any]) -> torch.fx.Node:
        with graph.inserting_before(next(node for node in graph.nodes if node.op != "placeholder")):
            (new := graph.placeholder("drawn")).meta = dict(meta)
        if (caller := callers.get(graph)) is not None:
            caller.args = (*caller.args, placeholder(caller.graph, meta))
        return new

    for node in _drawing(module):
        given = placeholder(node.graph, node.meta)
        if node.target._schema.is_mutable:
            node.target, node.args, node.kwargs = torch.ops.aten.copy_.default, (node.args[0], given), {}
        else:
            node.target, node.args, node.kwargs = torch.ops.aten.clone.default, (given,), {}
