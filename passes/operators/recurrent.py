"""Recurrent layers: their cells as bodies of `looping.loop`, and the operator that stacks them."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from graphc.passes.ir import core, dims
from graphc.passes.ir import mode as run
from graphc.passes.ir.nodes import Node
from graphc.passes.operators.activations import dropout
from graphc.passes.operators.axes import expect_shape
from graphc.passes.operators.looping import is_zeros, loop
from graphc.passes.operators.parameters import Count
from graphc.passes.operators.record import Attrs, Shapes, operator
from graphc.passes.operators.samples import Ids, Values, example, sample
from graphc.passes.operators.unary import relu, sigmoid, tanh
from graphc.runtime.errors import ShapeError
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Dim, Shape

GATES = {"rnn_relu": 1, "rnn_tanh": 1, "gru": 3, "lstm": 4}


class Weights(NamedTuple):
    """Of one cell. The gates lie one after another along the first axis: (r, z, n), or (i, f, g, o)."""

    of_input: Node
    of_state: Node
    input_bias: Node | None = None
    state_bias: Node | None = None
    projection: Node | None = None  # of an LSTM's output


def _gates(x: Node, weight: Node, bias: Node | None, count: int) -> list[Node]:
    total, width = core.matmul(x, core.transpose(weight)), weight.shape[0] // count
    total = total if bias is None else core.add(total, bias)
    return [core.slice_axis(total, 1, k * width, width) for k in range(count)]


def cell(kind: str, x: Node, states: Sequence[Node], weights: Weights) -> list[Node]:
    """The next states, of which the first is the output. An LSTM has two."""
    seen = _gates(x, weights.of_input, weights.input_bias, GATES[kind])
    kept = _gates(states[0], weights.of_state, weights.state_bias, GATES[kind])
    if kind == "gru":
        reset, update = (sigmoid(core.add(a, b)) for a, b in zip(seen[:2], kept[:2], strict=True))
        new = tanh(core.add(seen[2], core.multiply(reset, kept[2])))
        return [core.elementwise(lambda z, n, h: n + z * (h - n), update, new, states[0])]
    totals = list(map(core.add, seen, kept))
    if kind != "lstm":
        return [(relu if kind == "rnn_relu" else tanh)(totals[0])]
    enter, forget, new, leave = (f(total) for f, total in zip((sigmoid, sigmoid, tanh, sigmoid), totals, strict=True))
    memory = core.elementwise(lambda f, c, i, g: f * c + i * g, forget, states[1], enter, new)
    output = core.multiply(leave, tanh(memory))
    return [output if weights.projection is None else core.matmul(output, core.transpose(weights.projection)), memory]


def _layer(
    kind: str, data: Node, states: Sequence[Node], weights: Weights, lengths: Node | None, backwards: bool
) -> list[Node]:
    """The outputs of one cell at every step, and then its last states."""

    def body(inputs: Sequence[Node], old: Sequence[Node]) -> tuple[list[Node], list[Node]]:
        new = cell(kind, inputs[0], old, weights)
        return new[:1], new

    outputs, last = loop(body, [data], states, lengths, backwards)
    return [*outputs, *last]


def layers(
    kind: str,
    data: Node,
    states: Sequence[Node],
    weights: Sequence[Weights],
    lengths: Node | None = None,
    directions: int = 1,
    p: float = 0,
) -> list[Node]:
    """The outputs for `data` of (steps, batch, features), and then the last states.

    `weights`, and the first axis of each state, have an item for each direction of each layer. `p` is the dropout
    between two layers.
    """
    finals: list[list[Node]] = []
    for first in range(0, len(weights), directions):
        x, outputs = dropout(data, p=p, mode="always") if first else data, []
        for k in range(first, first + directions):
            own = [core.reshape(core.slice_axis(s, 0, k, 1, lookup=False), s.shape[1:]) for s in states]
            output, *last = _layer(kind, x, own, weights[k], lengths, backwards=k > first)
            outputs.append(output)
            finals.append([core.reshape(s, (1, *s.shape)) for s in last])
        data = core.concat(outputs, 2)
    return [data, *(core.concat(of_layers, 0) for of_layers in zip(*finals, strict=True))]


def _parts(features: Dim, attrs: Attrs) -> Iterator[Shape]:
    """The shapes that lie one after another in `parameters`: the weights of every cell, and then their biases."""
    directions, width = 1 + attrs["bidirectional"], attrs["state_size"]
    height, cells = GATES[attrs["mode"]] * width, attrs["num_layers"] * directions
    for k in range(cells):
        yield from ((height, features if k < directions else directions * width), (height, width))
    yield from [(height,)] * (2 * cells)


def _by_cell(parts: Sequence[Any]) -> list[tuple[Any, ...]]:
    half = len(parts) // 2
    return [(*parts[k : k + 2], *parts[half + k : half + k + 2]) for k in range(0, half, 2)]


def _infer(known: Shapes, names: Sequence[str], attrs: Attrs) -> Shapes:
    if len(data := known.get("data", ())) != 3:
        return {}
    state = (attrs["num_layers"] * (1 + attrs["bidirectional"]), data[1], attrs["state_size"])
    total = sum(map(expr.product, _parts(data[2], attrs)))
    return {"parameters": (total,), "state": state, "state_cell": state, "sequence_length": (data[1],)}


def _cell_reference(kind: str, x: np.ndarray, states: np.ndarray, weights: Sequence[np.ndarray]) -> list[Any]:
    seen, kept = (np.split(v @ weights[k].T + weights[k + 2], GATES[kind], -1) for k, v in enumerate((x, states[0])))
    gates = [1 / (1 + np.exp(-(a + b))) for a, b in zip(seen, kept, strict=True)]
    if kind == "gru":
        return [(1 - gates[1]) * np.tanh(seen[2] + gates[0] * kept[2]) + gates[1] * states[0]]
    if kind == "lstm":
        memory = gates[1] * states[1] + gates[0] * np.tanh(seen[2] + kept[2])
        return [gates[3] * np.tanh(memory), memory]
    return [np.maximum(seen[0] + kept[0], 0) if kind == "rnn_relu" else np.tanh(seen[0] + kept[0])]


def _reference(data: np.ndarray, parameters: np.ndarray, *rest: np.ndarray, **attrs: Any) -> Any:
    shapes, directions = [dims.concrete(shape) for shape in _parts(data.shape[2], attrs)], 1 + attrs["bidirectional"]
    parts = np.split(parameters, np.cumsum([np.prod(shape) for shape in shapes])[:-1])
    lengths = rest[-1] if attrs["use_sequence_length"] else np.full(data.shape[1], len(data))
    states = np.array(rest[: 1 + (attrs["mode"] == "lstm")], data.dtype)
    outputs = np.zeros((directions, *data.shape[:2], attrs["state_size"]), data.dtype)
    for k, weights in enumerate(_by_cell([part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)])):
        for b, length in enumerate(lengths):
            for t in range(int(length))[:: -1 if k % directions else 1]:
                states[:, k, b] = _cell_reference(attrs["mode"], data[t, b], states[:, k, b], weights)
                outputs[k % directions, t, b] = states[0, k, b]
        if k % directions == directions - 1:
            data = np.concatenate(outputs, 2)
    return [data, *states] if attrs["state_outputs"] else data


def _small(*shape: int) -> Values:
    return Values(shape, -0.8, 0.8)


@operator(
    "RNN",
    trains_differently=True,
    ids=("sequence_length",),
    needs={"state_cell": lambda a: a["mode"] == "lstm", "sequence_length": lambda a: a["use_sequence_length"]},
    outputs=lambda attrs: 1 + attrs["state_outputs"] * (1 + (attrs["mode"] == "lstm")),
    infer=_infer,
    reference=_reference,
    example=example([[[1]], [[2]]], [1, 10, 0, 0], [[[0]]], state_size=1, num_layers=1, mode="rnn_relu"),
    samples=[
        sample(
            *((4, 3, 2), _small(48), (1, 3, 2), (1, 3, 2), Ids((3,), 5)),
            **{"state_size": 2, "num_layers": 1, "mode": "lstm", "use_sequence_length": True},
        ),
        sample((3, 2, 2), _small(72), (2, 2, 2), state_size=2, num_layers=1, mode="gru", bidirectional=True),
    ],
)
def rnn(
    data: Node,
    parameters: Node,
    state: Node,
    state_cell: Node | None = None,
    sequence_length: Node | None = None,
    *,
    state_size: Count,
    num_layers: Count,
    bidirectional: bool = False,
    mode: Literal["rnn_relu", "rnn_tanh", "lstm", "gru"],
    p: float = 0.0,
    state_outputs: bool = False,
    use_sequence_length: bool = False,
) -> Node | list[Node]:
    """Recurrent layers over `data` of (steps, batch, features). With `state_outputs`, the last states come too.

    A state is (layers x directions, batch, state_size). `parameters` holds each cell's input and state weights, and
    then each cell's two biases. An example stops at its `sequence_length`, and its later outputs are zero. In training,
    `p` is the dropout between layers.
    """
    if data.ndim != 3:
        raise ShapeError(f"data has shape {dims.concrete(data.shape)}; expected (steps, batch, features)")
    if mode != "lstm":  # the inputs come by position
        state_cell, sequence_length = None, state_cell
    attrs = {"state_size": state_size, "num_layers": num_layers, "bidirectional": bidirectional, "mode": mode}
    expected, parts, start = _infer({"data": data.shape}, (), attrs), [], expr.as_dim(0)
    # MXNet's blocks save their first states as zeros whose batch size is 0, for unknown.
    state, state_cell = (  # type: ignore[assignment]
        core.full(expected["state"], 0, x.dtype) if x and is_zeros(x) else x for x in (state, state_cell)
    )
    given = {"parameters": parameters, "state": state, "state_cell": state_cell, "sequence_length": sequence_length}
    for name, x in given.items():
        if x is not None:
            expect_shape(name, x, expected[name])
    for shape in _parts(data.shape[2], attrs):
        parts.append(core.reshape(core.slice_axis(parameters, 0, start, expr.product(shape), lookup=False), shape))
        start = start + expr.product(shape)
    dtype = core.common_dtype([data, parameters, state])
    states = [core.cast(x, dtype) for x in (state, state_cell) if x is not None]
    weights = [Weights(*of_cell) for of_cell in _by_cell(parts)]
    results = layers(mode, data, states, weights, sequence_length, 1 + bidirectional, p if run.is_training() else 0)
    return results if state_outputs else results[0]


def _infer_layer(known: Shapes, names: Sequence[str], attrs: Attrs) -> Shapes:
    if len(data := known.get("data", ())) != 3:
        return {}
    width, height = attrs["state_size"], GATES[attrs["mode"]] * attrs["state_size"]
    weights = {
        "i2h_weight": (height, data[2]),
        "h2h_weight": (height, width),
        "i2h_bias": (height,),
        "h2h_bias": (height,),
    }
    return {**weights, "sequence_length": (data[1],), "state": (data[1], width), "state_cell": (data[1], width)}


def _layer_reference(data: np.ndarray, *arrays: np.ndarray, **attrs: Any) -> list[np.ndarray]:
    rest, zeros = list(arrays[4:]), np.zeros((data.shape[1], attrs["state_size"]))
    lengths = rest.pop(0) if attrs["use_sequence_length"] else np.full(data.shape[1], len(data))
    states, outputs = np.array(rest or [zeros] * (1 + (attrs["mode"] == "lstm"))), np.array([zeros] * len(data))
    for b, length in enumerate(lengths):
        for t in range(int(length))[:: -1 if attrs["backwards"] else 1]:
            states[:, b] = _cell_reference(attrs["mode"], data[t, b], states[:, b], arrays[:4])
            outputs[t, b] = states[0, b]
    return [outputs, *states]


@operator(
    "_recurrent",
    ids=("sequence_length",),
    needs={
        "sequence_length": lambda a: a["use_sequence_length"],
        "state": lambda a: a["use_state"],
        "state_cell": lambda a: a["use_state"] and a["mode"] == "lstm",
    },
    outputs=lambda attrs: 2 + (attrs["mode"] == "lstm"),
    numbered_outputs=True,
    infer=_infer_layer,
    reference=_layer_reference,
    example=example([[[1]], [[2]]], [[1]], [[10]], [0], [0], state_size=1, mode="rnn_relu"),
    samples=[
        sample(
            *((3, 2, 2), _small(6, 2), _small(6, 2), (6,), (6,), Ids((2,), 4)),
            **{"state_size": 2, "mode": "gru", "backwards": True, "use_sequence_length": True},
        )
    ],
)
def recurrent(
    data: Node,
    i2h_weight: Node,
    h2h_weight: Node,
    i2h_bias: Node,
    h2h_bias: Node,
    sequence_length: Node | None = None,
    state: Node | None = None,
    state_cell: Node | None = None,
    *,
    state_size: Count,
    mode: Literal["rnn_relu", "rnn_tanh", "lstm", "gru"],
    backwards: bool = False,
    use_sequence_length: bool = False,
    use_state: bool = False,
) -> list[Node]:
    """One direction of one layer of `RNN`, with its weights apart. The states start as zeros unless they are given."""
    if data.ndim != 3:
        raise ShapeError(f"data has shape {dims.concrete(data.shape)}; expected (steps, batch, features)")
    weights = Weights(i2h_weight, h2h_weight, i2h_bias, h2h_bias)
    states = [x for x in (sequence_length, state, state_cell) if x is not None]  # the inputs come by position
    lengths = states.pop(0) if use_sequence_length else None
    expected = _infer_layer({"data": data.shape}, (), {"state_size": state_size, "mode": mode})
    for name, x in zip(expected, (*weights[:4], lengths, *states), strict=False):
        if x is not None:
            expect_shape(name, x, expected[name])
    dtype = core.common_dtype([data, i2h_weight, h2h_weight, *states])
    states = states or [core.full(expected["state"], 0, dtype)] * (1 + (mode == "lstm"))
    return _layer(mode, data, [core.cast(x, dtype) for x in states], weights, lengths, backwards)


def _infer_cell(known: Shapes, names: Sequence[str], attrs: Attrs) -> Shapes:
    return _infer_layer({"data": (1, *known["data"])}, names, attrs) if "data" in known else {}


def _one_step_reference(data: np.ndarray, *arrays: np.ndarray, state_size: int, mode: str) -> Any:
    states = _cell_reference(mode, data, np.array(arrays[4:]), arrays[:4])
    return states if mode == "lstm" else states[0]


@operator(
    "_cell",
    needs={"state_cell": lambda a: a["mode"] == "lstm"},
    outputs=lambda attrs: 1 + (attrs["mode"] == "lstm"),
    infer=_infer_cell,
    reference=_one_step_reference,
    example=example([[1]], [[1]], [[10]], [0], [0], [[2]], state_size=1, mode="rnn_relu"),
    samples=[sample((3, 1), (2, 1), (2, 2), (2,), (2,), (3, 2), state_size=2, mode="rnn_tanh")],
)
def one_step(
    data: Node,
    i2h_weight: Node,
    h2h_weight: Node,
    i2h_bias: Node,
    h2h_bias: Node,
    state: Node,
    state_cell: Node | None = None,
    *,
    state_size: Count,
    mode: Literal["rnn_relu", "rnn_tanh", "lstm", "gru"],
) -> list[Node]:
    """The next states of one cell of `RNN`, for `data` of (batch, features)."""
    if data.ndim != 2:
        raise ShapeError(f"data has shape {dims.concrete(data.shape)}; expected (batch, features)")
    weights, states = Weights(i2h_weight, h2h_weight, i2h_bias, h2h_bias), [x for x in (state, state_cell) if x]
    expected = _infer_cell({"data": data.shape}, (), {"state_size": state_size, "mode": mode})
    for name, x in zip(expected, (*weights[:4], None, *states), strict=False):
        if x is not None:
            expect_shape(name, x, expected[name])
    return cell(mode, data, states, weights)
