"""Refuses to train a graph that would minimise something other than what it seems to say."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from graphc._engine import citing
from graphc.passes.ir import graph
from graphc.passes.ir.graph import Call, Entry, Source, Variable
from graphc.passes.ir.nodes import ordered
from graphc.passes.operators import OPERATORS, Operator
from graphc.runtime.errors import InvalidValueError


def _operators(names: str) -> set[Operator]:
    return {OPERATORS[name] for name in names.split()}


_SUMS = _operators("_plus elemwise_add broadcast_add _plus_scalar _minus_scalar add_n sum")
_DIFFERENCES = _operators("_minus elemwise_sub broadcast_sub")
_FACTORS = _operators(
    "_mul elemwise_mul broadcast_mul _mul_scalar _div elemwise_div broadcast_div _div_scalar mean dot _matmul"
)
_NEGATIONS = _operators("negative _rminus_scalar")
_LAST_LAYERS = _operators("sigmoid softmax log_softmax FullyConnected")


def warn(outputs: Sequence[Entry], wanted: Collection[str], has_optimizer: bool) -> None:
    """`wanted` names the variables that get a gradient. With no optimizer it only warns, since none may be taken."""
    ends = [entry.node for entry in outputs]
    order = ordered(ends, _differentiated_inputs)
    trained: set[Source] = set()  # the nodes from which a gradient reaches a wanted variable
    for node in order:
        if (isinstance(node, Variable) and node.name in wanted) or trained.intersection(_differentiated_inputs(node)):
            trained.add(node)
    losses = [node for node in order if node in trained and isinstance(node, Call) and _is_loss(node)]
    if not losses:
        return
    found = list(_lost_factors(order, ends, losses))
    if has_optimizer:
        found += _minimised_predictions(ends, losses, wanted)
    for node, problem in found:
        if has_optimizer:
            raise InvalidValueError(f"the graph cannot be trained as it is written:{citing.cited(node, problem)}")
        citing.warn(node, problem)


def _is_loss(node: Source) -> bool:
    """Whether the node starts a gradient of its own, and ignores the one that comes to it."""
    return isinstance(node, Call) and bool(node.operator.labels) and not node.attrs.get("out_grad")


def _differentiated_inputs(node: Source) -> list[Source]:
    if not isinstance(node, Call) or node.operator.name == "BlockGrad":
        return []
    unread = (*node.operator.labels, *node.operator.ids)
    return [entry.node for role, entry in zip(node.input_names, node.inputs, strict=True) if role not in unread]


def _lost_factors(
    order: Sequence[Source], ends: Sequence[Source], losses: Sequence[Call]
) -> Iterator[tuple[Source, str]]:
    carried: dict[Source, Call] = {loss: loss for loss in losses}  # a loss that a node holds, added to or moved about
    for node in order:
        if not isinstance(node, Call) or _is_loss(node):
            continue
        inputs = _differentiated_inputs(node)
        for position, loss in ((k, carried[x]) for k, x in enumerate(inputs) if x in carried):
            negated = node.operator in _NEGATIONS or (node.operator in _DIFFERENCES and position == 1)
            scaled = node.operator in _FACTORS and node.attrs.get("scalar") != 1
            if loss in ends and node in ends:  # the loss itself is an output, and this one only shows it
                continue
            if scaled or (negated and loss.operator.name == "MakeLoss"):  # 1 - p is a prediction like any other
                problem = (
                    f"{node.name} scales {loss.name} ({loss.operator.name}), and the factor never reaches the "
                    "gradient, since a loss output ignores what is done to it. Give the loss weight= for a weight on "
                    "each example, or grad_scale= for one factor. To only read the scaled value, group the loss with "
                    "sym.BlockGrad of it."
                )
                yield node, problem
                break
            if node.operator in _SUMS or node.operator in _DIFFERENCES or node.operator.moves:
                carried[node] = loss


def _minimised_predictions(
    ends: Sequence[Source], losses: Sequence[Call], wanted: Collection[str]
) -> Iterator[tuple[Source, str]]:
    """Any output is a loss. One that is a last layer, or that a loss output is computed from, is not meant as one."""
    below_losses = set(graph.nodes(loss.inputs[0] for loss in losses))
    for end in dict.fromkeys(ends):
        node = end
        while node not in below_losses and isinstance(node, Call) and node.operator.moves and len(node.inputs) == 1:
            node = node.inputs[0].node
        if node in below_losses or _is_last_layer(node):
            reached = ordered([end], lambda n: [] if _is_loss(n) else _differentiated_inputs(n))
            if any(isinstance(n, Variable) and n.name in wanted for n in reached):
                problem = (
                    f"{end.name} is an output beside the loss {losses[0].name}, so the optimizer would minimise it. "
                    "To only read it, wrap it in sym.BlockGrad. If it is a loss, wrap it in sym.MakeLoss."
                )
                yield end, problem


def _is_last_layer(node: Source) -> bool:
    return isinstance(node, Call) and (node.operator in _LAST_LAYERS or node.attrs.get("act_type") == "sigmoid")
