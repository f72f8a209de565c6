"""Parquet files."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from graphc.io._frames.tables import BLOCK_ROWS, Blocks, Field, File, blaming, chosen, fields_of


class ParquetFile(File):
    def __init__(self, path: str) -> None:
        self.name = path
        with self._opened() as file:
            self._all, self.can_seek = fields_of(file.schema_arrow), file.num_row_groups > 1
        self.names = [field.name for field in self._all]
        self._fields: dict[str, Field] = {}

    def choose(self, wanted: Sequence[str]) -> None:
        self._fields = chosen(self.name, self._all, wanted)
        self.types = {name: field.type for name, field in self._fields.items()}

    @contextlib.contextmanager
    def _opened(self) -> Iterator[Any]:
        from pyarrow import parquet

        options = {"buffer_size": 1 << 18, "pre_buffer": False}  # without which Arrow holds whole row groups
        with blaming(self.name), parquet.ParquetFile(self.name, page_checksum_verification=True, **options) as file:
            yield file

    def blocks(self) -> Blocks:
        return self._blocks(None)

    def shuffled_blocks(self, random: np.random.Generator) -> Blocks:
        return self._blocks(random)

    def _blocks(self, random: np.random.Generator | None) -> Blocks:
        columns = list(dict.fromkeys(field.path[0] for field in self._fields.values()))
        with self._opened() as file:
            groups = None if random is None else random.permutation(file.num_row_groups).tolist()
            for batch in file.iter_batches(BLOCK_ROWS, groups, columns) if file.metadata.num_rows else ():
                yield {name: field.of(batch) for name, field in self._fields.items()}
