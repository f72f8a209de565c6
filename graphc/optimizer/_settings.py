"""An optimizer as JSON: the names of its class and its schedule's, and their constructors' arguments.

Only graphc's own classes are described, so reading a description runs no code that a file chooses.
"""

from __future__ import annotations

import inspect
import json
import math
from typing import Any

from graphc import lr_scheduler
from graphc.optimizer._base import Optimizer, create
from graphc.optimizer._parts import ByPattern
from graphc.runtime.errors import FormatError, GraphcError

_ATTRIBUTE_OF_ARGUMENT = {"learning_rate": "lr", "pwr": "power"}
_SAVED_APART = ("lr_scheduler", "param_idx2name")
_BY_PARAMETER = ("idx2name", "lr_mult", "wd_mult")  # saved as pairs, since a key may be a number


def described(optimizer: Optimizer | ByPattern) -> dict[str, Any] | None:
    """None unless `rebuilt` makes an equal optimizer of it, which it cannot for a user's own class or schedule."""
    if isinstance(optimizer, ByPattern):
        parts = [[pattern, described(member)] for pattern, member in optimizer.by_pattern.items()]
        return {"parts": parts} if all(settings for _, settings in parts) else None
    schedule = optimizer.lr_scheduler
    if not all(type(x).__module__.startswith("graphc.") for x in (optimizer, schedule) if x is not None):
        return None
    settings = _call(optimizer) | {"schedule": None if schedule is None else _call(schedule)}
    settings |= {key: list(getattr(optimizer, key).items()) for key in _BY_PARAMETER}
    try:
        settings = json.loads(json.dumps(settings, allow_nan=False, default=lambda number: number.item()))
        return settings if _public(_one(settings)) == _public(optimizer) else None
    except (AttributeError, TypeError, ValueError, GraphcError):
        return None


def rebuilt(settings: Any) -> Optimizer | ByPattern:
    match settings:
        case {"parts": [_, *_] as parts} if all(type(p) is list and list(map(type, p)) == [str, dict] for p in parts):
            return ByPattern({pattern: _one(member) for pattern, member in parts}, saved=True)
    return _one(settings)


def take(optimizer: Optimizer, source: Optimizer) -> None:
    """Give it the options and the schedule of another of its class. Its multipliers and its counts stay."""
    for key, value in (vars(source) | {"states": source.states}).items():
        if not key.startswith("_") and key not in (*_BY_PARAMETER, "num_update"):
            setattr(optimizer, key, value)


def _one(settings: Any) -> Optimizer:
    try:
        names, lr_mult, wd_mult = (dict(settings[key]) for key in _BY_PARAMETER)
        optimizer = create(settings["class"], param_idx2name=names, **settings["arguments"])
        optimizer.set_lr_mult(lr_mult)
        optimizer.set_wd_mult(wd_mult)
        if (schedule := settings["schedule"]) is not None:
            kinds = {name: getattr(lr_scheduler, name) for name in lr_scheduler.__all__}
            optimizer.lr_scheduler = kinds[schedule["class"]](**schedule["arguments"])
            if not all(math.isfinite(optimizer.lr_scheduler(update)) for update in (1, 2**53)):
                raise ValueError("its schedule gives a rate that is not finite")
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise FormatError(f"its optimizer's settings are not valid: {error}") from None
    return optimizer


def _call(instance: Any) -> dict[str, Any]:
    """An optimizer's constructor hands options on to those of its bases, and a schedule's names them all."""
    classes = type(instance).__mro__[: -1 if isinstance(instance, Optimizer) else 1]
    names = [name for kind in classes for name in inspect.signature(kind.__init__).parameters]  # type: ignore[misc]
    keys = {name: _ATTRIBUTE_OF_ARGUMENT.get(name, name) for name in names if name not in _SAVED_APART}
    arguments = {name: vars(instance)[key] for name, key in keys.items() if key in vars(instance)}
    if "centered" in names:  # RMSProp keeps this one only as its states
        arguments["centered"] = len(instance.states) > 1
    return {"class": type(instance).__name__, "arguments": arguments}


def _public(optimizer: Optimizer) -> dict[str, Any]:
    found = {key: value for key, value in vars(optimizer).items() if not key.startswith("_") and key != "num_update"}
    return found | {"class": type(optimizer), "lr_scheduler": optimizer.lr_scheduler and vars(optimizer.lr_scheduler)}
