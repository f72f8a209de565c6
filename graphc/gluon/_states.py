"""A trainer's file: its optimizers' settings and states, and each parameter's count of steps."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import Any

from graphc._disk.access import PathLike, blaming
from graphc._engine.training import Weight, listed
from graphc._files import arrays, writing
from graphc._files.container import Contents, field
from graphc.ndarray import array
from graphc.ndarray._convert import wrap
from graphc.optimizer import Optimizer, _settings
from graphc.optimizer._parts import ByPattern, members
from graphc.runtime.errors import FormatError

_VERSION = 2  # version 1 lacks the settings


def save(fname: PathLike, optimizer: Optimizer | ByPattern, weights: Mapping[int, Weight], parameters: int) -> None:
    """`weights` are those that have taken a step, by their positions among so many parameters."""
    counts = [weights[k].steps if k in weights else -1 for k in range(parameters)]
    saved = {"version": array([_VERSION], dtype="int64"), "steps": array(counts, dtype="int64")}
    notes = {"optimizers": {pattern: _notes(member) for pattern, member in members(optimizer).items()}}
    writing.write(fname, Contents(arrays.stores_of(saved | _named(weights)), notes=notes))


def _notes(optimizer: Optimizer) -> dict[str, Any]:
    """A file holds no code. So a schedule of one's own is left out, and of one's own class only the rates are kept."""
    if (settings := _settings.described(optimizer)) is None and optimizer.lr_scheduler is not None:
        unscheduled = copy.copy(optimizer)
        unscheduled.lr_scheduler = None
        return _notes(unscheduled) | {"lacks_schedule": True}
    rates = {"lr": float(optimizer.lr), "wd": float(optimizer.wd)}
    return {"class": type(optimizer).__name__, **rates, "lacks_schedule": False, "settings": settings}


def _named(weights: Mapping[int, Weight]) -> dict[str, Any]:
    return {
        f"{type(weight.optimizer).__name__} {index}.{k}": state
        for index, weight in weights.items()
        for k, state in enumerate(listed(weight.state))
        if state is not None
    }


def load(
    fname: PathLike, optimizer: Optimizer | ByPattern, new_weight: Callable[[int], Weight], parameters: int
) -> dict[int, Weight]:
    """The weights to go on with. The optimizers take the saved settings, or on an error stay as they were."""
    saved, steps, notes = _read(fname, parameters)
    before = [(member, dict(vars(member))) for member in members(optimizer).values()]
    try:
        with blaming(fname):
            if notes is not None:
                _take_settings(members(optimizer), field(notes, "optimizers", dict))
        weights = {index: new_weight(index) for index, count in enumerate(steps) if count >= 0}
        targets = _named(weights)
        if {name: x.shape for name, x in targets.items()} != {name: x.shape for name, x in saved.items()}:
            raise FormatError(f"{fname} holds the states of another optimizer, or of parameters of other shapes")
        for name, target in targets.items():
            saved[name].copyto(target)
    except BaseException:
        for member, attributes in before:
            member.__dict__ = attributes
        raise
    for member in members(optimizer).values():
        member.num_update = max([*steps, member.begin_num_update])
    for index, weight in weights.items():
        weight.steps = steps[index]
        if not weight.by_rule:  # such an optimizer keeps counts of its own
            weight.optimizer._counts[index] = weight.steps
    return weights


def _read(fname: PathLike, parameters: int) -> tuple[dict[str, Any], list[int], Mapping[str, Any] | None]:
    """The states by name, each parameter's steps or -1, and the notes if the file's version has any."""
    contents = arrays.read(fname)
    saved = {name: wrap(store) for name, store in contents.stores.items()}
    if "steps" not in saved or "version" not in saved:
        raise FormatError(f"{fname} was not written by Trainer.save_states")
    if (version := saved.pop("version").tolist()) not in ([1], [_VERSION]):
        raise FormatError(f"{fname} has format version {version}, and this graphc reads 1 and {_VERSION}")
    steps = saved.pop("steps").tolist()
    if not isinstance(steps, list) or not all(type(count) is int and -1 <= count < 2**53 for count in steps):
        raise FormatError(f"{fname} has counts of steps that are not valid")
    if len(steps) != parameters:
        raise FormatError(f"{fname} is for {len(steps)} parameters, and the trainer has {parameters}")
    return saved, steps, None if version == [1] else contents.notes


def _take_settings(optimizers: Mapping[str, Optimizer], saved: Mapping[str, Any]) -> None:
    if optimizers.keys() != saved.keys():
        raise FormatError(f"its optimizers have the patterns {list(saved)}, and the trainer's have {list(optimizers)}")
    for pattern, optimizer in optimizers.items():
        notes, schedule = saved[pattern], optimizer.lr_scheduler
        if (kind := field(notes, "class", str)) != type(optimizer).__name__:
            raise FormatError(f"it holds the states of another optimizer, {kind}")
        optimizer.lr, optimizer.wd = field(notes, "lr", float), field(notes, "wd", float)
        if notes.get("settings") is not None:
            if type(rebuilt := _settings.rebuilt(notes["settings"])).__name__ != kind or isinstance(rebuilt, ByPattern):
                raise FormatError("its optimizer's settings are not valid")
            _settings.take(optimizer, rebuilt)
        if field(notes, "lacks_schedule", bool):
            if schedule is None:
                raise FormatError(
                    "it was saved with a schedule that it cannot hold. Give the trainer that lr_scheduler."
                )
            optimizer.lr_scheduler = schedule
