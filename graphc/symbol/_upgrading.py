"""The text on the nodes of MXNet's files, brought to what it means today, and sorted into parameters and notes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from graphc.passes.operators import OPERATORS, Operator
from graphc.passes.operators.parameters import Parameter, kind_of
from graphc.runtime.errors import UnsupportedError

_UNVERSIONED = 800  # files state their version from 0.9 on, as major * 10000 + minor * 100 + patch
_MULTIPLIERS = ("lr_mult", "wd_mult")
_HALF_PRECISION = ("float16", "bfloat16")
_HALF_PRECISION_CODES = ("2", "12")
# MXNet's own notes, which its older files write without underscores, and possibly after an input's name.
_NOTES = (*_MULTIPLIERS, "ctx_group", "force_mirroring", "mirror_stage", "profiler_scope")


def version_of(document: Mapping[str, Any]) -> int:
    match document:
        case {"attrs": {"mxnet_version": ["int", int(version)]}}:
            return version
    return _UNVERSIONED


def handed_down(nodes: Sequence[Any], version: int) -> dict[int, dict[str, str]]:
    """What the operators of early files say about their inputs, by the input's place in `nodes`."""
    found: defaultdict[int, dict[str, str]] = defaultdict(dict)
    for fields in nodes:
        operator, inputs = OPERATORS.get(fields["op"]), fields.get("inputs")
        if operator is None or not isinstance(inputs, list):
            continue
        attr = fields.get("attr") or fields.get("attrs")
        for role, reference in zip(operator.inputs, inputs, strict=False):
            match reference:
                case [int(place), *_]:
                    for key in _MULTIPLIERS:
                        if isinstance(attr, dict) and isinstance(value := attr.get(f"{role}_{key}"), str):
                            found[place][f"__{key}__"] = value
                    if version < 904 and (operator.name, role) == ("LeakyReLU", "gamma"):
                        found[place]["__init__"] = '["constant", {"value": 0.25}]'
    return dict(found)


def variable_attributes(name: str, attr: Mapping[str, str]) -> dict[str, str]:
    """In the early files, a layer's "weight_lr_mult" is the "lr_mult" of its weight."""
    role = name.rpartition("_")[2]
    own = {key: attr[f"{role}_{key}"] for key in _MULTIPLIERS if f"{role}_{key}" in attr}
    if attr.get("__dtype__") in (*_HALF_PRECISION, *_HALF_PRECISION_CODES):
        own["__dtype__"] = "float32"
    return {**attr, **own}


def parameters_and_notes(
    attr: Mapping[str, str], operator: Operator | None, apart: bool
) -> tuple[dict[str, str], dict[str, str]]:
    """Whatever is not marked as a note counts as a parameter, so that one which graphc lacks is refused.

    Any text can be a note where the file keeps the parameters `apart`, and on an operator that has none.
    """
    known = (*operator.parameters, *operator.ignored) if operator else ()
    free = apart or (operator is not None and not operator.parameters)
    notes = {
        key: value
        for key, value in attr.items()
        if key not in known and (free or key.endswith(_NOTES) or (key.startswith("__") and key.endswith("__")))
    }
    return {key: value for key, value in attr.items() if key not in notes}, notes


def parameters(op: str, given: Mapping[str, str], version: int) -> dict[str, str]:
    current = dict(given)
    for key in ("dtype", "out_dtype"):
        if current.get(key) in _HALF_PRECISION:
            current[key] = "float32"
    if op in ("argmax", "argmin") and version < 905 and current.get("axis") == "-1":
        del current["axis"]  # it meant all axes
    infers_range = Parameter("infer_range", kind_of(bool)).parse(current.get("infer_range", False), op)
    if infers_range and current.get("stop", "None") == "None":
        raise UnsupportedError("graphc lacks infer_range=True; the range needs its stop")
    return current
