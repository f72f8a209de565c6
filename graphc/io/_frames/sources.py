"""The tables that a source stands for: files, folders of them, and frames."""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphc._disk.access import file_name, reading
from graphc.io._frames.delimited import DelimitedFile, TextOptions
from graphc.io._frames.folders import files_of, partition_of
from graphc.io._frames.frames import frame_of, is_frame
from graphc.io._frames.json_lines import JsonLinesFile
from graphc.io._frames.lines import head_of
from graphc.io._frames.parquet import ParquetFile
from graphc.io._frames.tables import Blocks, File, Table
from graphc.runtime.errors import FormatError, InvalidTypeError

_OTHER_FORMATS = {
    rb"PK\x03\x04": "a zip archive or an Excel workbook",
    rb"\xd0\xcf\x11\xe0": "an Excel workbook",
    rb"ARROW1": "an Arrow file",
    rb"PAR1": "a Parquet file inside a compressed one",
    rb"(?s).{257}ustar(\x0000|  \0)": "a tar archive",
    rb"\s*\[\s*\{\s*\"[^\"]*\"\s*:": "one JSON list, and not an object on each line",
}

_ParquetFile = _ArrowStream = _PandasFrame = Table  # the classes that pickles of version 0.2.0 name


def source_of_pickled(tables: Sequence[Any]) -> Any:
    """The source of the tables in a pickle of version 0.2.0."""
    first = vars(tables[0])
    return first.get("_source", first.get("_columns", [table.name for table in tables]))


def _is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def is_files(source: Any) -> bool:
    return bool(source) and all(map(_is_path, source)) if isinstance(source, list | tuple) else _is_path(source)


def tables_of(source: Any, wanted: Sequence[str], options: TextOptions) -> list[Table]:
    if is_frame(source):
        return [frame_of(source, wanted)]
    if not is_files(source):
        expected = "a file, a folder, a glob, a list of files, a frame, a dict of lists or a list of dicts"
        raise InvalidTypeError(f"the source is {source!r:.60}; expected {expected}")
    paths = [path for given in ([source] if _is_path(source) else source) for path in files_of(file_name(given))]
    partitions = [partition_of(path, wanted) for path in paths]
    sought = [[name for name in wanted if name not in partition] for partition in partitions]
    files = [_file(path, names, options) for path, names in zip(paths, sought, strict=True)]
    held = [{name.strip() for name in file.names or ()} for file in files]
    anywhere = set().union(*held, *partitions)
    fullest = max(held, key=lambda names: sum(name.strip() in names for name in wanted))
    tables: list[Table] = []
    for file, names, partition in zip(files, held, partitions, strict=True):
        # A file that has nothing in common with the others, or has the name in other capitals, is a mistake.
        gaps = anywhere if names & fullest else set()
        folded = {name.casefold() for name in names}
        absent = [name for name in wanted if name.strip() in gaps and name.strip().casefold() not in folded]
        added = dict.fromkeys(absent) | {name: value for name, value in partition.items() if name not in names}
        file.choose([name for name in wanted if name not in added] or sorted(names)[-1:])
        tables.append(_Completed(file, added) if added else file)
    return tables


def _file(path: str, wanted: Sequence[str], options: TextOptions) -> File:
    with reading(path) as file:
        if file.read(4) == b"PAR1":
            return ParquetFile(path)
    head = head_of(path)
    start = head[:4096].removeprefix(codecs.BOM_UTF8)
    for magic, kind in _OTHER_FORMATS.items():
        if re.match(magic, start):
            raise FormatError(f"{path} is {kind}. graphc reads CSV, TSV, JSON Lines and Parquet files, and frames.")
    named_so = re.search(r"\.(jsonl?|ndjson)(\.\w+)?$", path, re.IGNORECASE)
    if named_so or (options.column_names is None and re.match(rb'\s*\{\s*"[^"]*"\s*:', start)):
        return JsonLinesFile(path, head, wanted)
    return DelimitedFile(path, head, options)


class _Completed(Table):
    """A file with more columns, each of which has one text, or is missing, in all rows."""

    def __init__(self, file: File, added: Mapping[str, str | None]) -> None:
        self._file, self._added = file, added
        self.name, self.types, self.is_text, self.can_seek = file.name, file.types, file.is_text, file.can_seek

    def blocks(self) -> Blocks:
        return self._completed(self._file.blocks())

    def shuffled_blocks(self, random: np.random.Generator) -> Blocks:
        return self._completed(self._file.shuffled_blocks(random))

    def _completed(self, blocks: Blocks) -> Blocks:
        import pyarrow as pa

        for block in blocks:
            rows = len(next(iter(block.values())))
            yield block | {name: pa.repeat(value, rows) for name, value in self._added.items()}
