"""One epoch of `fit`, and the checks for NaN around each of its steps."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from graphc._running import seeds
from graphc.executor import _not_finite
from graphc.executor._not_finite import NotFinite
from graphc.io import NDArrayIter
from graphc.metric._progress import Progress, say
from graphc.module import _finite, _inputs
from graphc.module._inputs import Batch
from graphc.module._model import Model
from graphc.runtime.errors import GraphcError, InvalidValueError
from graphc.runtime.process.signals import Interrupts


def show_costs(model: Model, logger: Any) -> None:
    """Report the step's fallbacks and table scans, before an epoch is spent on them."""
    assert model.bound.stepper is not None
    report, policy = model.bound.stepper.fallback_report(), model.setup.policy
    if report.table_scans or (report and policy != "ignore"):
        say(logger, str(report))


def train_epoch(
    model: Model, data: Any, epoch: int, report: Progress, after_batch: Callable[[int, Any], None], skips: bool
) -> list[int]:
    """Returns the numbers of the batches that were skipped, which with `skips` are those that are not finite."""
    names, skipped = model.names_in(data), []
    with Interrupts() as interrupts:
        for number, given in enumerate(model.batches(data._borrowed() if type(data) is NDArrayIter else data, names)):
            try:
                batch = _inputs.named(given, names)
                with model.lock:
                    if skips and not _stays_finite(model, batch, interrupts):
                        skipped.append(number)
                        continue
                    feed = model.feed(batch, True)
                    if not skips:
                        _refuse_bad_features(model, batch, feed, interrupts)
                    _refuse_nan(model, interrupts.call(model.bound.step, feed))
                    model.measure(report.metric, batch)
            except GraphcError as error:
                error.message = f"epoch {epoch}, batch {number}: {error.message}"
                raise
            report.advance(model.ranks.total(batch.rows - batch.pad))
            after_batch(number, given)
    if not report.batches and skipped:
        raise InvalidValueError(f"no step of epoch {epoch} was finite. find_not_finite(batch) names the cause.")
    if not report.batches:
        raise InvalidValueError(f"train_data gave no batch in epoch {epoch}")
    return skipped


def record(history: dict[str, list[float]], figures: Sequence[tuple[str, float]]) -> None:
    """Add an epoch's figures. Of two with one name, the second is NAME#2."""
    names = [name for name, _ in figures]
    for k, (name, value) in enumerate(figures):
        earlier = names[:k].count(name)
        history.setdefault(f"{name}#{earlier + 1}" if earlier else name, []).append(value)


def find_not_finite(model: Model, batch: Batch, is_train: bool) -> NotFinite | None:
    """The values of the graph in order, and then, in training, the parameters' gradients."""
    feed, passes = model.feed(batch, False), model.bound.passes
    random = seeds.get_state()
    model.bound.forward(feed, False)  # which converts the inputs to the types that they were bound with
    seeds.set_state(random)
    absent = {
        name: _inputs.zeros(model.setup.specs[name], batch.rows)
        for name in model.setup.specs.keys() - {*feed, *model.parameters}
    }
    found = _not_finite.find_not_finite(model.bound_symbol, {**passes.arg_dict, **passes.aux_dict, **absent}, is_train)
    if found is None and is_train and model.for_training and not absent and not model.bound.stays_finite(feed):
        for name in model.setup.wanted:
            if place := _not_finite.first_bad_value(passes.grad_dict[name]):
                return NotFinite(f"grad({name})", None, model.setup.specs[name].location, *place)
    return found


def _stays_finite(model: Model, batch: Batch, interrupts: Interrupts) -> bool:
    labels = {name: label for name, label in batch.labels.items() if name in model.setup.specs}
    return not _finite.first_not_finite(labels) and interrupts.call(model.bound.stays_finite, model.feed(batch, True))


def _refuse_bad_features(model: Model, batch: Batch, feed: Mapping[str, Any], interrupts: Interrupts) -> None:
    """A graph may itself replace missing values, or take -inf as a mask. So the batch runs on trial first."""
    name = _finite.first_not_finite(batch.data)
    if name is not None and (model.ranks.shards or not interrupts.call(model.bound.stays_finite, feed)):
        raise _finite.refusal(name, batch.data[name], batch.numbers)


def _refuse_nan(model: Model, outputs: Sequence[Any]) -> None:
    for name, output in zip(model.roles.output_names, outputs, strict=True):
        if _finite.holds_nan(output._store.read()[0]):
            raise InvalidValueError(
                f"{name} turned NaN, and the parameters may hold NaN too. Lower the learning rate, or scale the "
                "features, and start again from a checkpoint. fit(not_finite='skip') leaves such steps out."
            )
