"""A variable's settings: checked, and to and from the text attributes that MXNet keeps them in."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

from graphc import initializer
from graphc.passes.ir import graph
from graphc.passes.operators.parameters import DType, Ints, Parameter, SType, kind_of
from graphc.runtime.errors import InvalidTypeError, InvalidValueError, Location, ShapeError

_KINDS = {
    "shape": Ints,
    "dtype": DType,
    "stype": SType,
    "grad_stype": SType,
    "grad_req": Literal["write", "add", "null"],
    "lr_mult": float,
    "wd_mult": float,
}
_PARAMETERS = {name: Parameter(name, kind_of(kind)) for name, kind in _KINDS.items()}
SETTINGS = (*_KINDS, "init")

# MXNet's numbers for dtypes and storage types.
_DTYPE_CODES = {
    "0": "float32",
    "1": "float64",
    "2": "float16",
    "3": "uint8",
    "4": "int32",
    "5": "int8",
    "6": "int64",
    "7": "bool",
}
_STYPE_CODES = {"0": "default", "1": "row_sparse", "2": "csr"}
_ATTRIBUTES = {name: "__storage_type__" if name == "stype" else f"__{name}__" for name in SETTINGS}
_CODES = {"dtype": _DTYPE_CODES, "stype": _STYPE_CODES}


def checked_name(name: Any) -> str:
    if not isinstance(name, str) or not name:
        raise InvalidTypeError(f"a name has to be a string that is not empty; got {name!r:.80}")
    return name


def checked_attributes(attr: Any) -> dict[str, str]:
    if attr is None:
        return {}
    if not isinstance(attr, Mapping) or not all(isinstance(text, str) for pair in attr.items() for text in pair):
        raise InvalidTypeError(f"attr has to be a dict from strings to strings; got {attr!r:.80}")
    return dict(attr)


def variable(name: str, location: Location, settings: Mapping[str, Any], attr: Mapping[str, str]) -> graph.Variable:
    """A variable with the given settings, and with those that `attr` spells in MXNet's way."""
    extra, owner = dict(attr), f"variable {name!r}"
    found = {key: value for key, value in settings.items() if value is not None}
    for key, attribute in _ATTRIBUTES.items():
        text = extra.pop(attribute, extra.get(key) if key.endswith("_mult") else None)
        if text is not None and not (key in _CODES and text == "-1"):
            found.setdefault(key, _CODES.get(key, {}).get(text, text))
    if isinstance(shape := found.get("shape"), tuple | list):
        found["shape"] = [0 if n is None else n for n in shape]
    parsed = {key: _PARAMETERS[key].parse(value, owner) for key, value in found.items() if key != "init"}
    if "shape" in parsed:
        if min(parsed["shape"], default=0) < -1:
            raise ShapeError(f"{owner}: shape {parsed['shape']} has a negative dimension")
        parsed["shape"] = tuple(max(n, 0) for n in parsed["shape"]) or None
    for key in ("stype", "grad_stype"):
        if parsed.get(key) == "csr" and len(parsed.get("shape") or (0, 0)) != 2:
            raise InvalidValueError(f"{owner}: {key} is 'csr', which needs two dimensions, not {parsed['shape']}")
    read = initializer._restored if settings.get("init") is None else initializer.create
    init = read(found["init"]) if "init" in found else None
    return graph.Variable(name, location, init=init, extra=extra, **parsed)


def attributes(node: graph.Variable) -> dict[str, str]:
    """The settings as text, under MXNet's keys, and the user's own attributes."""
    found = dict(node.extra)
    for key, attribute in _ATTRIBUTES.items():
        if (value := getattr(node, key)) is not None:
            codes = {name: code for code, name in _CODES.get(key, {}).items()}
            found[attribute] = value.dumps() if key == "init" else codes.get(value, str(value))
    return found
