"""`FrameIter`: one thread reads blocks of rows, a second makes arrays of them and shuffles, and batches are slices."""

from __future__ import annotations

import collections
import dataclasses
import itertools
import operator
import warnings
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from graphc._calling.keyword_checks import checked_keywords
from graphc._running import seeds
from graphc.io._ahead import read_ahead
from graphc.io._frames import shuffling
from graphc.io._frames.columns import Numbers
from graphc.io._frames.delimited import text_options
from graphc.io._frames.description import Description, converted, is_record
from graphc.io._frames.saved import Encoder, SavedColumns
from graphc.io._frames.shuffling import Arrays, regrouped
from graphc.io._frames.sources import source_of_pickled, tables_of
from graphc.io._frames.tables import BLOCK_ROWS, Cells, Table
from graphc.io._protocol import DataBatch, DataDesc, PartedIter, whole_number
from graphc.runtime.errors import FormatError, InvalidTypeError, InvalidValueError, UnsupportedError, user_location
from graphc.runtime.process.forking import cached_property
from graphc.runtime.rounding import round_up

_WINDOW = 100_000


class FrameIter(PartedIter):
    """Batches from CSV, TSV, JSON Lines or Parquet files, or a frame. The source is read again in every epoch.

    `columns` maps each input's name to a `Keys`, `Numbers` or `Categories`. `label` is the name of a column of
    numbers, one such description, or a dict of them. `shuffle=True` shuffles a frame whole. It takes the pieces of
    files in a random order, and shuffles within each `shuffle_window` rows. The last batch may be short.

    >>> import pyarrow
    >>> frame = pyarrow.table({"price": [1.5, None, 4], "sold": [0, 1, 1]})
    >>> batches = graphc.io.FrameIter(frame, {"x": graphc.io.Numbers("price", missing=0)}, "sold", batch_size=2)
    >>> [batch.data[0].tolist() for batch in batches]
    [[1.5, 0.0], [4.0]]
    """

    @checked_keywords
    def __init__(
        self,
        source: Any,
        columns: Mapping[str, Description] | Description,
        label: str | Description | Mapping[str, str | Description] | None = None,
        batch_size: int = 1024,
        shuffle: bool = False,
        *,
        shuffle_window: int | None = None,
        seed: int | None = None,
        delimiter: str | None = None,
        quote: str | None = "auto",
        escape: str | None = None,
        column_names: Sequence[str] | None = None,
        skip_rows: int = 0,
        encoding: str = "utf-8",
        missing_values: Sequence[str] | None = None,
        num_parts: int = 1,
        part_index: int = 0,
    ) -> None:
        super().__init__(batch_size, num_parts, part_index)
        inputs = _checked("columns", {"data": columns} if isinstance(columns, Description) else columns)
        labels = _labels(label)
        if not inputs:
            raise InvalidValueError("columns describes no input")
        if both := inputs.keys() & labels.keys():
            raise InvalidValueError(f"{both.pop()!r} names both data and a label")
        self.shuffle = bool(shuffle)
        self.shuffle_window = _WINDOW if shuffle_window is None else whole_number("shuffle_window", shuffle_window, 1)
        self._seed, self._epoch = seeds.current_seed() if seed is None else whole_number("seed", seed, 0), 0
        options = text_options(delimiter, column_names, skip_rows, encoding, missing_values, quote, escape)
        self._source = [source] if is_record(source, [*inputs.values(), *labels.values()]) else source
        self._given = SavedColumns(inputs, labels, options)
        self._shuffles_whole = self._tables[0].in_memory and shuffle_window is None

    @cached_property
    def _tables(self) -> list[Table]:
        wanted = dict.fromkeys(name for column in self._given.descriptions.values() for name in column._names)
        return tables_of(self._source, list(wanted), self._given.options)

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder(self._given, self._tables)

    def __getstate__(self) -> dict[str, Any]:
        """The source and the arguments. The source is opened again when it is next read."""
        if self._remaining is not None:
            raise UnsupportedError("a FrameIter cannot be pickled or copied in mid-epoch: call reset() first")
        state = {
            key: value for key, value in vars(self).items() if key not in ("_tables", "_encoder", "_given", "_current")
        }
        given = self._given
        return state | {
            "columns": given.columns,
            "_labels": given.labels,
            "_options": dataclasses.asdict(given.options),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_tables" in state:  # pickled by version 0.2.0
            state |= {"_source": source_of_pickled(state.pop("_tables")), "_options": vars(state["_options"])}
            state["_shuffles_whole"] = False
            del state["_descriptions"], state["_shapes"]
        given = SavedColumns(state.pop("columns"), state.pop("_labels"), text_options(**state.pop("_options")))
        vars(self).update(state, _given=given, _current=DataBatch([]))

    @property
    def columns(self) -> dict[str, Description]:
        """The descriptions of the inputs, which remember the kinds of the values that they have read."""
        return dict(self._encoder.current.columns)

    @property
    def provide_data(self) -> list[DataDesc]:
        """A `DataDesc` for each input."""
        return [self._provided(*item) for item in self._encoder.current.columns.items()]

    @property
    def provide_label(self) -> list[DataDesc]:
        """A `DataDesc` for each label."""
        return [self._provided(*item) for item in self._encoder.current.labels.items()]

    def _provided(self, name: str, description: Description) -> DataDesc:
        shape = (self.batch_size, *description._row_shape)
        provided = DataDesc(name, shape, np.dtype(description.dtype).type, stype="default")
        provided._encoder = self._encoder
        return provided

    def reset(self) -> None:
        self.set_epoch(self._epoch + (self._remaining is not None))

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of an epoch, counted from 0, with the order that it has in a run that never stopped."""
        self._epoch = whole_number("epoch", epoch, 0)
        super().reset()

    def _batches(self) -> Iterator[DataBatch]:
        # The generators get what they need as arguments. With a reference to this iterator they would form a cycle,
        # and an abandoned epoch would keep its threads and files until the garbage collector came.
        random = np.random.default_rng(seeds.derive(self._seed, "shuffle", self._epoch))
        tables = [self._tables[k] for k in random.permutation(len(self._tables))] if self.shuffle else self._tables
        name = self._tables[0].name + (" and the other files" if len(tables) > 1 else "")
        columns = self._encoder.current
        blocks = _converted(tables, list(columns.descriptions.values()), random.spawn(1)[0] if self.shuffle else None)
        if self.shuffle:
            windows = regrouped(blocks, None if self._shuffles_whole else self.shuffle_window)
            if columns.labels:
                windows = shuffling.watched(windows, len(columns.columns), name, user_location())
            blocks = shuffling.shuffled(windows, random)
        groups = read_ahead(regrouped(blocks, round_up(BLOCK_ROWS, self._round)), self._groups_ahead())
        return _cut(groups, name, self._round, slice(*self._share(self._round)), columns)

    def _groups_ahead(self) -> int:
        """Enough for the model to go on while the next window is shuffled."""
        return 2 + self.shuffle * (self.shuffle_window // max(BLOCK_ROWS, self._round))


def _checked(name: str, given: Any) -> dict[str, Description]:
    if not isinstance(given, Mapping) or not all(
        isinstance(key, str) and isinstance(value, Description) for key, value in given.items()
    ):
        expected = "a dict of Keys, Numbers and Categories, such as {'ids': Keys(['site', 'app'])}"
        raise InvalidTypeError(f"{name} is {given!r:.80}; expected {expected}")
    return dict(given)


def _labels(label: Any) -> dict[str, Description]:
    if isinstance(label, str | Description):
        label = {label if isinstance(label, str) else label._names[0]: label}
    if isinstance(label, Mapping):
        label = {name: Numbers(column) if isinstance(column, str) else column for name, column in label.items()}
    return _checked("label", {} if label is None else label)


def _blocks(tables: Sequence[Table], random: np.random.Generator | None) -> Iterator[tuple[Table, Cells | FormatError]]:
    """Each block with its table, and likewise the error that ends them."""
    for table in tables:
        try:
            for block in table.blocks() if random is None else table.shuffled_blocks(random):
                yield table, block
        except FormatError as error:
            yield table, error
            return


def _cells(pairs: Iterator[tuple[Table, Cells | FormatError]]) -> Iterator[Cells]:
    for _, block in pairs:
        if isinstance(block, FormatError):
            raise block
        yield block


def _converted(
    tables: Sequence[Table], descriptions: Sequence[Description], random: np.random.Generator | None
) -> Generator[Arrays, None, None]:
    for table, pairs in itertools.groupby(read_ahead(_blocks(tables, random), 4), operator.itemgetter(0)):
        try:
            yield from converted(table, _cells(pairs), descriptions)
        except FormatError as error:
            if random is None or not table.can_seek:
                raise
            unplaced = error
        else:
            continue
        collections.deque(converted(table, table.blocks(), descriptions), 0)  # in order, the error has its row's number
        raise unplaced


def _cut(groups: Iterator[Arrays], source: str, size: int, share: slice, columns: SavedColumns) -> Iterator[DataBatch]:
    """A batch from each round of `size` rows: this part's share of it."""
    group, descriptions, inputs = None, columns.descriptions.values(), len(columns.columns)
    for group in groups:
        for start in range(0, len(group[0]), size):
            rows = slice(start + share.start, start + share.stop)
            arrays = [column._array(part[rows]) for column, part in zip(descriptions, group, strict=True)]
            batch = DataBatch(arrays[:inputs], arrays[inputs:], 0)
            batch._columns, batch._made = columns, arrays
            yield batch
    if group is None:
        warnings.warn_explicit(f"there are no rows in {source}", UserWarning, *user_location())
