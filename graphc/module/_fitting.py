"""One epoch of `fit`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from graphc._engine.not_finite import NotFinite
from graphc.io import NDArrayIter
from graphc.metric._progress import Progress, say
from graphc.module import _finite, _inputs
from graphc.module._inputs import Batch
from graphc.module._model import Model
from graphc.runtime.errors import GraphcError, InvalidValueError, NotFiniteError
from graphc.runtime.process.signals import Interrupts


def show_costs(model: Model, logger: Any) -> None:
    """Report the step's fallbacks and table scans, before an epoch is spent on them."""
    report, policy = model.setup.report(), model.setup.policy
    if report.table_scans or (report and policy != "ignore"):
        say(logger, str(report))


def train_epoch(
    model: Model, data: Any, epoch: int, report: Progress, after_batch: Callable[[int, Any], None], not_finite: str
) -> list[int]:
    """Returns the numbers of the batches that were skipped, since they are not finite."""
    names, skipped = model.names_in(data), []
    with Interrupts() as interrupts:
        for number, given in enumerate(model.batches(data._borrowed() if type(data) is NDArrayIter else data, names)):
            try:
                batch = _inputs.named(given, names)
                with model.lock:
                    model.sharing.steps += 1
                    if not _step(model, batch, not_finite, interrupts):
                        skipped.append(number)
                        continue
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
    """An input that the batch lacks, such as a label, reads as zeros, and then there are no gradients."""
    feed, specs = model.feed(batch, False), model.setup.specs
    absent = {name: _inputs.zeros(specs[name], batch.rows) for name in specs.keys() - {*feed, *model.parameters}}
    stores = model.bound.executor._feeder.apart(feed | absent)
    return model.setup.find_not_finite(stores, is_train, () if absent else None)


def _step(model: Model, batch: Batch, not_finite: str, interrupts: Interrupts) -> bool:
    """Returns False if it was skipped. A graph may itself replace missing values, or take -inf as a mask."""
    skips = not_finite == "skip" or model.skips
    try:
        feed = model.feed(batch, True, skips=skips)
        return interrupts.call(model.bound.step, feed, "skip" if skips else "error")
    except NotFiniteError:
        with model.ranks.together("find the input"):
            if (name := _finite.first_not_finite(batch.data)) is not None:
                raise _finite.refusal(name, batch.data[name], batch.numbers) from None
        raise
