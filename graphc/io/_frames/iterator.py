"""`FrameIter`: one thread reads blocks of rows, a second makes arrays of them and shuffles, and batches are slices."""

from __future__ import annotations

import warnings
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from graphc._calling.keyword_checks import checked_keywords
from graphc._running import seeds
from graphc.io._frames.cells import CellError
from graphc.io._frames.columns import Cells, Description, Numbers
from graphc.io._frames.delimited import text_options
from graphc.io._frames.read_ahead import read_ahead
from graphc.io._frames.sources import tables_of
from graphc.io._frames.tables import BLOCK_ROWS, Table
from graphc.io._protocol import DataBatch, DataDesc, PartedIter, whole_number
from graphc.ndarray._convert import wrap
from graphc.runtime.errors import FormatError, InvalidTypeError, InvalidValueError, user_location
from graphc.runtime.memory.store import Store

Arrays = list[np.ndarray]  # the same rows of every input, and then of every label


class FrameIter(PartedIter):
    """Batches from CSV, TSV or Parquet files, or from a frame. The source is read again in every epoch.

    `columns` maps each input's name to a `Keys`, `Numbers` or `Categories`. `label` is the name of a column of
    numbers, one such description, or a dict of them. `shuffle=True` shuffles the files, and the rows within each
    `shuffle_window` rows. The last batch may be short.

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
        shuffle_window: int = 100_000,
        seed: int | None = None,
        delimiter: str | None = None,
        column_names: Sequence[str] | None = None,
        skip_rows: int = 0,
        encoding: str = "utf-8",
        missing_values: Sequence[str] | None = None,
        num_parts: int = 1,
        part_index: int = 0,
    ) -> None:
        super().__init__(batch_size, num_parts, part_index)
        self.columns = _checked("columns", {"data": columns} if isinstance(columns, Description) else columns)
        self._labels = _labels(label)
        if not self.columns:
            raise InvalidValueError("columns describes no input")
        if both := self.columns.keys() & self._labels.keys():
            raise InvalidValueError(f"{both.pop()!r} names both data and a label")
        self.shuffle, self.shuffle_window = bool(shuffle), whole_number("shuffle_window", shuffle_window, 1)
        self._seed, self._epoch = seeds.current_seed() if seed is None else whole_number("seed", seed, 0), 0
        self._options = text_options(delimiter, column_names, skip_rows, encoding, missing_values)
        self._descriptions = self.columns | self._labels
        wanted = dict.fromkeys(name for description in self._descriptions.values() for name in description._names)
        self._tables = tables_of(source, list(wanted), self._options)
        self._shapes = {name: its._row_shape(self._tables[0].types) for name, its in self._descriptions.items()}

    @property
    def provide_data(self) -> list[DataDesc]:
        return [self._provided(name) for name in self.columns]

    @property
    def provide_label(self) -> list[DataDesc]:
        return [self._provided(name) for name in self._labels]

    def _provided(self, name: str) -> DataDesc:
        description = self._descriptions[name]
        shape: Any = (self.batch_size, *self._shapes[name])
        return DataDesc(name, shape, np.dtype(description.dtype).type, stype="default")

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
        blocks = _converted(tables, self._descriptions, self._shapes, self._options.missing_values)
        if self.shuffle:
            blocks = _shuffled(_regrouped(blocks, self.shuffle_window), random)
        groups = read_ahead(_regrouped(blocks, -(-BLOCK_ROWS // self._round) * self._round), self._groups_ahead())
        ragged = [None in shape for shape in self._shapes.values()]
        name = self._tables[0].name + (" and the other files" if len(tables) > 1 else "")
        return _cut(groups, name, self._round, slice(*self._share(self._round)), ragged, len(self.columns))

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
        label = {name: Numbers(its) if isinstance(its, str) else its for name, its in label.items()}
    return _checked("label", {} if label is None else label)


def _numbered(tables: Sequence[Table]) -> Generator[tuple[str, int, Cells], None, None]:
    """Each block, with its table's name and the number of that table's rows before it."""
    for table in tables:
        rows = 0
        for block in table.blocks():
            yield table.name, rows, block
            rows += len(next(iter(block.values())))


def _converted(
    tables: Sequence[Table], descriptions: Mapping[str, Description], shapes: Mapping[str, Any], missing: Sequence[str]
) -> Generator[Arrays, None, None]:
    for table, before, block in read_ahead(_numbered(tables), 4):
        try:
            yield [its._read(block, shapes[name], missing) for name, its in descriptions.items()]
        except CellError as error:
            row = "" if error.row is None else f", row {before + error.row + 1}"
            raise FormatError(f"{table}{row}, column {error.column!r}: {error.problem}") from None


def _joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    if len({part.shape[1:] for part in parts}) > 1:  # lists, each block of which is padded to its own longest
        width = max(part.shape[1] for part in parts)
        parts = [np.pad(part, ((0, 0), (0, width - part.shape[1]))) for part in parts]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _regrouped(blocks: Iterator[Arrays], size: int) -> Generator[Arrays, None, None]:
    """The same rows in blocks of `size`, and then what is left."""
    waiting: list[Arrays] = []
    missing = size
    for block in blocks:
        while rows := min(len(block[0]), missing):
            waiting.append([array[:rows] for array in block])
            block, missing = [array[rows:] for array in block], missing - rows
            if not missing:
                group, waiting, missing = list(map(_joined, zip(*waiting, strict=True))), [], size
                yield group
    if waiting:
        yield list(map(_joined, zip(*waiting, strict=True)))


def _shuffled(windows: Iterator[Arrays], random: np.random.Generator) -> Generator[Arrays, None, None]:
    for window in windows:
        order = random.permutation(len(window[0]))
        yield [array.take(order, axis=0) for array in window]


def _cut(
    groups: Iterator[Arrays], source: str, size: int, share: slice, ragged: Sequence[bool], inputs: int
) -> Iterator[DataBatch]:
    """A batch from each round of `size` rows: this part's share of it."""
    group = None
    for group in groups:
        for start in range(0, len(group[0]), size):
            rows = slice(start + share.start, start + share.stop)
            parts = (_narrowed(array[rows]) if its else array[rows] for array, its in zip(group, ragged, strict=True))
            arrays = [wrap(Store("dense", part.shape, [part])) for part in parts]
            yield DataBatch(arrays[:inputs], arrays[inputs:], 0)
    if group is None:
        warnings.warn_explicit(f"there are no rows in {source}", UserWarning, *user_location())


def _narrowed(lists: np.ndarray) -> np.ndarray:
    """Padded lists, as wide as the longest of them."""
    return np.ascontiguousarray(lists[:, : np.count_nonzero(lists.any(axis=0))])
