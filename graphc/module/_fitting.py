"""One epoch of `fit`, and the checks around each of its steps."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from graphc._running.signals import Interrupts
from graphc.io import NDArrayIter
from graphc.metric._progress import Progress, say
from graphc.module import _finite, _inputs
from graphc.module._inputs import Batch
from graphc.module._model import Model
from graphc.runtime.errors import GraphcError, InvalidValueError


def show_costs(model: Model, logger: Any) -> None:
    """Report the step's fallbacks and table scans, before an epoch is spent on them."""
    assert model.bound.stepper is not None
    report, policy = model.bound.stepper.fallback_report(), model.setup.policy
    if report.table_scans or (report and policy != "ignore"):
        say(logger, str(report))


def train_epoch(model: Model, data: Any, epoch: int, report: Progress, after_batch: Callable[[int, Any], None]) -> None:
    names = model.names_in(data)
    with Interrupts() as interrupts:
        for number, given in enumerate(model.batches(data._borrowed() if type(data) is NDArrayIter else data, names)):
            try:
                batch = _inputs.named(given, names)
                with model.lock:
                    feed = model.feed(batch, True)
                    _refuse_bad_features(model, batch, feed, interrupts)
                    _refuse_nan(model, interrupts.call(model.bound.step, feed))
                    model.measure(report.metric, batch)
            except GraphcError as error:
                error.message = f"epoch {epoch}, batch {number}: {error.message}"
                raise
            report.advance(model.ranks.total(batch.rows - batch.pad))
            after_batch(number, given)
    if not report.batches:
        raise InvalidValueError(f"train_data gave no batch in epoch {epoch}")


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
                "features, and start again from a checkpoint."
            )
