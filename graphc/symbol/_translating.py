"""MXNet's operators that graphc has under other names, or as a few of its own: old ones, and those of NumPy mode.

A translation takes a node's inputs and its parameters as text, and gives a `Translated` for each output.
It passes on the parameters that it does not use, so that one which nothing knows is refused.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from graphc.passes.ir.graph import Call, Entry
from graphc.passes.operators import OPERATORS
from graphc.passes.operators.parameters import Ints, Parameter, kind_of
from graphc.runtime.errors import FormatError, UnsupportedError


class Translated(NamedTuple):
    """All the outputs of one call of an operator of graphc's."""

    operator: str
    inputs: Sequence[Entry | Translated]
    parameters: Mapping[str, Any] = {}


Translation = Callable[[Sequence[Entry], dict[str, str]], list[Translated]]


def taken(given: dict[str, str], key: str, kind: Any, default: Any = None) -> Any:
    text = given.pop(key, "None")
    return default if text == "None" else Parameter(key, kind_of(kind)).parse(text, "the operator")


def _only(given: dict[str, str], key: str, supported: str) -> None:
    if (value := given.pop(key, supported)) != supported:
        raise UnsupportedError(f"graphc lacks {key}={value:.40}")


def _one(inputs: Sequence[Entry]) -> Entry:
    if len(inputs) != 1:
        raise FormatError(f"it has {len(inputs)} inputs; expected 1")
    return inputs[0]


def _flat(x: Entry | Translated) -> Translated:
    return Translated("reshape", [x], {"shape": -1})


def _cast(x: Entry | Translated, dtype: str) -> Entry | Translated:
    return x if dtype == "None" else Translated("cast", [x], {"dtype": dtype})


def _reduction(operator: str) -> Translation:
    def translate(inputs: Sequence[Entry], given: dict[str, str]) -> list[Translated]:
        _only(given, "initial", "None")
        x, axis = _cast(_one(inputs), given.pop("dtype", "None")), taken(given, "axis", Ints)
        if axis == ():  # which NumPy takes for no axes, and graphc's operators for all
            given.pop("keepdims", None)
            return [Translated("identity", [x], given)]
        return [Translated(operator, [x], {**given, "axis": axis})]

    return translate


def _position(operator: str) -> Translation:
    return lambda inputs, given: [
        Translated("cast", [Translated(operator, [_cast(_one(inputs), "float64")], given)], {"dtype": "int64"})
    ]


def _reshape(inputs: Sequence[Entry], given: dict[str, str]) -> list[Translated]:
    _only(given, "order", "C")
    return [Translated("_npx_reshape", inputs, given)]


def _transpose(inputs: Sequence[Entry], given: dict[str, str]) -> list[Translated]:
    axes = taken(given, "axes", Ints)
    return [Translated("transpose", inputs, {**given, "axes": axes})]


def _flip(inputs: Sequence[Entry], given: dict[str, str]) -> list[Translated]:
    if (axis := taken(given, "axis", Ints)) is not None:
        return [Translated("reverse", inputs, {**given, "axis": axis})]
    return [Translated("reshape_like", [Translated("reverse", [_flat(_one(inputs))], {**given, "axis": 0}), *inputs])]


def _concatenate(inputs: Sequence[Entry], given: dict[str, str]) -> list[Translated]:
    axis = given.pop("axis", "0")
    if axis == "None":
        return [Translated("concat", [_flat(x) for x in inputs], {**given, "dim": 0})]
    return [Translated("concat", inputs, {"dim": axis, **given})]


def _split(inputs: Sequence[Entry], given: dict[str, str]) -> list[Translated]:
    starts, sections = taken(given, "indices", Ints, ()), taken(given, "sections", int, 0)
    if sections:
        return [Translated("split", inputs, {**given, "num_outputs": sections})]
    if taken(given, "squeeze_axis", bool):
        raise UnsupportedError("graphc lacks squeeze_axis beside indices")
    bounds = itertools.pairwise([*starts, None])
    return [Translated("slice_axis", inputs, {"axis": 1, **given, "begin": begin, "end": end}) for begin, end in bounds]


def _full_like(inputs: Sequence[Entry], given: dict[str, str]) -> list[Translated]:
    given.pop("ctx", None)
    zeros = _cast(Translated("zeros_like", inputs), given.pop("dtype", "None"))
    value = taken(given, "fill_value", float, 0.0)
    return [Translated("_plus_scalar", [zeros], {**given, "scalar": int(value) if value.is_integer() else value})]


def _where_with_scalar(position: int) -> Translation:
    def translate(inputs: Sequence[Entry], given: dict[str, str]) -> list[Translated]:
        [number] = _full_like(inputs[1:], {"fill_value": given.pop("scalar", "0")})
        return [Translated("_where", [*inputs[:position], number, *inputs[position:]], given)]

    return translate


def _same_precision(inputs: Sequence[Entry], given: dict[str, str]) -> list[Translated]:
    """Mixed precision casts its inputs to one float type, and here they all are float32 already."""
    for key in ("num_outputs", "cast_narrow"):
        given.pop(key, None)
    return [Translated("identity", [x], given) for x in inputs]


def _first_state(x: Entry) -> Entry | Translated:
    """A block saves its first states as zeros whose batch size is 0, for unknown. `RNN` takes zeros of any shape."""
    if isinstance(x.node, Call) and x.node.operator is OPERATORS["_zeros"] and 0 in x.node.attrs["shape"]:
        return Translated("_zeros", [], {**x.node.attrs, "shape": (1,)})
    return x


def _recurrent(inputs: Sequence[Entry], given: dict[str, str]) -> list[Translated]:
    for key in ("projection_size", "lstm_state_clip_min", "lstm_state_clip_max"):
        _only(given, key, "None")
    given.pop("lstm_state_clip_nan", None)  # it only says how to clip
    return [Translated("RNN", [*inputs[:2], *map(_first_state, inputs[2:])], given)]


_BINARY = {"add": "plus", "subtract": "minus", "multiply": "mul", "true_divide": "div", "less": "lesser"}
_BINARY |= {"less_equal": "lesser_equal"}
_BINARY |= {name: name for name in ("mod", "power", "maximum", "minimum", "hypot", "floor_divide")}
_BINARY |= {name: name for name in ("equal", "not_equal", "greater", "greater_equal")}
_BINARY |= {name: name for name in ("logical_and", "logical_or", "logical_xor")}
_SAME_IN_NPI = """
    abs arccos arccosh arcsin arcsinh arctan arctanh broadcast_to cast cbrt ceil clip cos cosh degrees exp expand_dims
    expm1 fix floor log log10 log1p log2 logical_not negative radians reciprocal rint sign sin sinh slice sqrt square
    squeeze stack swapaxes take tan tanh tile trunc
"""
_SAME_IN_NPX = """
    batch_dot cast erf gamma gammaln log_softmax one_hot pick relu reshape_like sigmoid slice smooth_l1 softmax
"""

# Operators that differ from one of graphc's in name alone.
RENAMED = {
    **{  # MXNet's early files name the operators behind Python's in another way
        f"_{side.upper()}{name.title()}{'Scalar' * bool(scalar)}": f"_{side}{name}{scalar}"
        for name in ("plus", "minus", "mul", "div", "mod", "power", "maximum", "minimum")
        for side, scalar in (("", ""), ("", "_scalar"), ("r", "_scalar"))
        if not side or name in ("minus", "div", "mod", "power")
    },
    **{f"_npi_{name}{scalar}": f"_{ours}{scalar}" for name, ours in _BINARY.items() for scalar in ("", "_scalar")},
    **{f"_npi_r{name}_scalar": f"_r{_BINARY[name]}_scalar" for name in ("subtract", "true_divide", "mod", "power")},
    **{f"_npi_{name}": name for name in _SAME_IN_NPI.split()},
    **{f"_npi_{name}": f"_{name}" for name in ("arange", "full", "matmul", "ones", "where", "zeros")},
    **{f"_npx_{name}": name for name in _SAME_IN_NPX.split()},
    "_np_copy": "identity",
    "_np_repeat": "repeat",
    "_np_squeeze": "squeeze",
    "_npi_absolute": "abs",
    "_npi_copy": "identity",
    "_npi_dot": "_np_dot",
    "_npx_activation": "Activation",
    "_npx_batch_flatten": "flatten",
    "_npx_batch_norm": "BatchNorm",
    "_npx_dropout": "Dropout",
    "_npx_embedding": "Embedding",
    "_npx_fully_connected": "FullyConnected",
    "_npx_layer_norm": "LayerNorm",
    "_npx_leaky_relu": "LeakyReLU",
    "amp_cast": "cast",
}

TRANSLATIONS: dict[str, Translation] = {
    **{f"_{prefix}_{name}": _reduction(name) for prefix in ("np", "npi") for name in ("sum", "mean", "max", "min")},
    **dict.fromkeys(("_np_reshape", "_npi_reshape", "_npx_reshape"), _reshape),
    **dict.fromkeys(("_np_transpose", "_npi_transpose"), _transpose),
    "RNN": _recurrent,
    "_npi_argmax": _position("argmax"),
    "_npi_argmin": _position("argmin"),
    "_npi_concatenate": _concatenate,
    "_npi_flip": _flip,
    "_npi_full_like": _full_like,
    "_npi_split": _split,
    "_npi_where_lscalar": _where_with_scalar(1),
    "_npi_where_rscalar": _where_with_scalar(2),
    "_split_v2": _split,
    "amp_multicast": _same_precision,
}
