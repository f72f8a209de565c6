"""Recurrent layers, and the cells from which others are made."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from graphc import ndarray as nd
from graphc import symbol as sym
from graphc.gluon._block import HybridBlock
from graphc.gluon._whole_graphs import call_on_arrays
from graphc.passes.operators.recurrent import GATES
from graphc.runtime.errors import InvalidValueError

__all__ = ["GRU", "LSTM", "RNN", "GRUCell", "HybridRecurrentCell", "LSTMCell", "RNNCell", "RecurrentCell"]

_ROLES = ("i2h_weight", "h2h_weight", "i2h_bias", "h2h_bias")


def _time_axis(layout: str) -> int:
    if layout not in ("TNC", "NTC"):
        raise InvalidValueError(f"layout is {layout!r}; expected 'TNC', with the steps first, or 'NTC'")
    return layout.index("T")


def _steps_first(F: Any, x: Any, axis: int) -> Any:
    """It is its own inverse."""
    return F.swapaxes(x, 0, 1) if axis else x


def _listed(states: Any) -> list[Any]:
    return list(states) if isinstance(states, list | tuple) else [states]


def _plain_mode(activation: str) -> str:
    if activation not in ("relu", "tanh"):
        raise InvalidValueError(f"activation is {activation!r}; expected 'relu' or 'tanh'")
    return f"rnn_{activation}"


class _Recurrent(HybridBlock):
    _dtype: Any = "float32"

    def state_info(self, batch_size: int = 0) -> list[dict[str, Any]]:
        """For each state, a dict with its "shape"."""
        raise NotImplementedError(f"{type(self).__name__} has to define state_info")

    def begin_state(self, batch_size: int = 0, func: Callable[..., Any] = nd.zeros, **keywords: Any) -> list[Any]:
        """The first states, each made by `func(shape=..., **keywords)`."""
        return [func(shape=info["shape"], **{"dtype": self._dtype, **keywords}) for info in self.state_info(batch_size)]


class _Gated(_Recurrent):
    """It has the weights of built-in cells."""

    _mode: str

    def infer_shape(self, *args: Any) -> None:
        """The features of the inputs are the columns of the weights that read them."""
        for name, param in self._own.items():
            if name.endswith("i2h_weight") and param.shape and not param.shape[1]:
                param.shape = (param.shape[0], args[0].shape[-1])

    def _add_weights(self, prefix: str, width: int, input_size: int, initializers: dict[str, Any]) -> None:
        height = GATES[self._mode] * width
        for role, shape in zip(_ROLES, [(height, input_size), (height, width), (height,), (height,)], strict=True):
            init = initializers.get(f"{role}_initializer", "zeros" if "bias" in role else None)
            made = self.params.get(prefix + role, shape=shape, init=init, dtype=self._dtype, allow_deferred_init=True)
            setattr(self, prefix + role, made)


def _initializers(options: dict[str, Any]) -> dict[str, Any]:
    """Takes them out of the keywords of a constructor."""
    return {key: options.pop(key) for role in _ROLES if (key := f"{role}_initializer") in options}


class _Layers(_Gated):
    def __init__(
        self,
        hidden_size: int,
        num_layers: int = 1,
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        input_size: int = 0,
        dtype: Any = "float32",
        **options: Any,
    ) -> None:
        initializers = _initializers(options)
        super().__init__(**options)
        self._width, self._layers, self._axis = hidden_size, num_layers, _time_axis(layout)
        self._dropout, self._directions, self._dtype = dropout, "lr" if bidirectional else "l", dtype
        for layer in range(num_layers):
            for direction in self._directions:
                size = hidden_size * len(self._directions) if layer else input_size
                self._add_weights(f"{direction}{layer}_", hidden_size, size, initializers)

    def state_info(self, batch_size: int = 0) -> list[dict[str, Any]]:
        """For each state, a dict with its "shape": (layers x directions, batch, hidden_size)."""
        shape = (self._layers * len(self._directions), batch_size, self._width)
        return [{"shape": shape, "__layout__": "LNC"}] * (1 + (self._mode == "lstm"))

    def hybrid_forward(self, F: Any, x: Any, states: Any = None, sequence_length: Any = None, **weights: Any) -> Any:
        if states is not None and len(_listed(states)) != len(self.state_info()):
            raise InvalidValueError(
                f"{self.name} takes {len(self.state_info())} states, and got {len(_listed(states))}"
            )
        states, lengths = [] if states is None else _listed(states), sequence_length
        x, finals = _steps_first(F, x, self._axis), list[Any]()
        settings = {"state_size": self._width, "mode": self._mode, "use_state": bool(states)}
        settings |= {"use_sequence_length": lengths is not None, "sequence_length": lengths}
        for layer in range(self._layers):
            x, outputs = F.Dropout(x, self._dropout) if layer else x, []
            for direction in self._directions:
                own = {role: weights[f"{direction}{layer}_{role}"] for role in _ROLES}
                for role, state in zip(("state", "state_cell"), states, strict=False):
                    own[role] = F.squeeze(F.slice_axis(state, 0, len(finals), len(finals) + 1), axis=0)
                results = F._internal._recurrent(x, **own, **settings, backwards=direction == "r")
                outputs.append(results[0])
                finals.append([results[1 + k] for k in range(len(states))])
            x = F.concat(*outputs, dim=2) if len(outputs) > 1 else outputs[0]
        x = _steps_first(F, x, self._axis)
        return (x, [F.stack(*of_layers) for of_layers in zip(*finals, strict=True)]) if states else x


class GRU(_Layers):
    """Layers of gated recurrent units. Call it as `layer(inputs, states=None, sequence_length=None)`.

    It returns the outputs of every step, and if first states are given also the last.
    """

    _mode = "gru"


class LSTM(_Layers):
    """Layers of long short-term memory, which have two states. It is called as `GRU` is."""

    _mode = "lstm"


class RNN(_Layers):
    """Plain recurrent layers, with the activation "relu" or "tanh". It is called as `GRU` is."""

    def __init__(
        self, hidden_size: int, num_layers: int = 1, activation: str = "relu", *args: Any, **options: Any
    ) -> None:
        self._mode = _plain_mode(activation)
        super().__init__(hidden_size, num_layers, *args, **options)


class RecurrentCell(_Recurrent):
    """One step: `output, states = cell(inputs, states)`. A subclass defines `state_info`, and that as `hybrid_forward`.

    `inputs` may be a list, as for a cell that takes a weight of attention beside its features.
    """

    def unroll(
        self,
        length: int | None,
        inputs: Any,
        begin_state: Sequence[Any] | None = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Any = None,
    ) -> tuple[Any, list[Any]]:
        """The outputs of all steps, and the last states. It is one loop, whatever the number of steps.

        `inputs` holds all the steps, as one value or, for a cell of several inputs, a tuple. A list has one for each
        step. The states start as zeros by default. Each example stops at its `valid_length`.
        """
        axis, first = _time_axis(layout), _listed(inputs)[0]
        F = sym if isinstance(first, sym.Symbol) else nd
        merges = not isinstance(inputs, list) if merge_outputs is None else merge_outputs
        inputs = F.stack(*inputs, axis=axis) if isinstance(inputs, list) else inputs
        if F is nd and length not in (None, steps := _listed(inputs)[0].shape[axis]):
            raise InvalidValueError(f"length is {length}, and the inputs have {steps} steps")
        loop = self._loop if F is sym else self._loop_on_arrays
        outputs, states = loop(inputs, begin_state, valid_length, axis)
        if merges:
            return outputs, states
        count = length or outputs.shape[axis]
        return [F.squeeze(F.slice_axis(outputs, axis, t, t + 1), axis=axis) for t in range(count)], states

    def _loop(self, inputs: Any, states: Sequence[Any] | None, lengths: Any, axis: int) -> tuple[Any, list[Any]]:
        data = [_steps_first(sym, x, axis) for x in _listed(inputs)]
        if states is None:
            batch = sym.cast(sym.zeros_like(sym.sum(sym.BlockGrad(data[0]), axis=1, exclude=True)), self._dtype)
            shapes = (info["shape"][1:] for info in self.state_info())
            states = [
                sym.reshape(batch, (-1, *[1] * len(state_shape))) + sym.zeros((1, *state_shape), self._dtype)
                for state_shape in shapes
            ]
        given = data if isinstance(inputs, tuple) else data[0]
        outputs, last = sym.contrib.foreach(self, given, list(states), lengths=lengths)
        return _steps_first(sym, outputs, axis), last

    def _loop_on_arrays(
        self, inputs: Any, states: Sequence[Any] | None, lengths: Any, axis: int
    ) -> tuple[Any, list[Any]]:
        params, arrays = self.collect_params(), dict[str, Any]()

        def variable(x: Any) -> sym.Symbol:
            arrays[name := f"<input {len(arrays)}>"] = x
            return sym.Variable(name, shape=x.shape, dtype=x.dtype)

        data = tuple(map(variable, inputs)) if isinstance(inputs, tuple) else variable(inputs)
        given = None if states is None else list(map(variable, states)), None if lengths is None else variable(lengths)
        outputs, last = self._loop(data, *given, axis)
        whole = sym.Group([outputs, *last])
        if unknown := [name for name, param in params.items() if not (param.shape and all(param.shape))]:
            shapes = dict(zip(whole.list_arguments(), whole.infer_shape()[0], strict=True))
            for name in shapes.keys() & unknown:
                params[name].shape = shapes[name]
        arrays |= {name: params[name]._array() for name in whole.list_arguments() if name in params}
        outputs, *last = call_on_arrays(whole, self.name, arrays)
        return outputs, last


HybridRecurrentCell = RecurrentCell


class _Cell(RecurrentCell, _Gated):
    def __init__(self, hidden_size: int, *, input_size: int = 0, dtype: Any = "float32", **options: Any) -> None:
        initializers = _initializers(options)
        super().__init__(**options)
        self._width, self._dtype = hidden_size, dtype
        self._add_weights("", hidden_size, input_size, initializers)

    def _alias(self) -> str:
        return self._mode.partition("_")[0]

    def state_info(self, batch_size: int = 0) -> list[dict[str, Any]]:
        """For each state, a dict with its "shape": (batch, hidden_size)."""
        return [{"shape": (batch_size, self._width), "__layout__": "NC"}] * (1 + (self._mode == "lstm"))

    def hybrid_forward(self, F: Any, x: Any, states: Any, **weights: Any) -> Any:
        given = dict(zip(("state", "state_cell"), _listed(states), strict=False))
        results = F._internal._cell(x, **weights, **given, state_size=self._width, mode=self._mode)
        following = [results[k] for k in range(2)] if self._mode == "lstm" else [results]
        return following[0], following


class GRUCell(_Cell):
    """One step of a `GRU`."""

    _mode = "gru"


class LSTMCell(_Cell):
    """One step of an `LSTM`."""

    _mode = "lstm"


class RNNCell(_Cell):
    """One step of an `RNN`."""

    def __init__(self, hidden_size: int, activation: str = "tanh", **options: Any) -> None:
        self._mode = _plain_mode(activation)
        super().__init__(hidden_size, **options)
