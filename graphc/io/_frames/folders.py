"""The files that a path, a folder or a glob stands for, and the columns that their paths hold."""

from __future__ import annotations

import glob
import os
import pathlib
import stat
from collections.abc import Sequence

from graphc._disk.access import naming
from graphc.runtime.errors import FormatError, InvalidValueError

# The folders of these formats keep the files of deleted and replaced rows, and only their logs say which those are.
_LOGS = {
    "_delta_log": ("a Delta Lake", "polars.scan_delta(path)"),
    "metadata/*.metadata.json": ("an Iceberg", "polars.scan_iceberg(table)"),
    ".hoodie": ("a Hudi", "a frame from Hudi's own reader"),
}


def files_of(path: str) -> list[str]:
    """In order of name, without hidden files and markers such as _SUCCESS."""
    if os.path.lexists(path) or not glob.has_magic(path):
        files, nothing = _under(path), f"the folder {path} has no files"
    else:
        fixed = next(k for k, part in enumerate(pathlib.PurePath(path).parts) if glob.has_magic(part))
        found = sorted(map(pathlib.PurePath, glob.glob(path, recursive=True)))
        shown = [match for match in found if not any(part.startswith("_") for part in match.parts[fixed:])]
        files = list(dict.fromkeys(file for match in shown for file in _under(str(match))))
        nothing = f"no file matches {path}"
    if not files:
        raise InvalidValueError(nothing)
    if files != [path]:
        _refuse_logged_tables(files)
    return files


def _under(path: str) -> list[str]:
    """`pyarrow.dataset` would pass in silence over a link whose file is gone."""
    with naming("read", path):
        if stat.S_ISREG(mode := os.stat(path).st_mode):
            return [path]
        if not stat.S_ISDIR(mode):
            raise InvalidValueError(f"{path} is a pipe or a device, and FrameIter reads a file more than once")
        entries = [entry for entry in sorted(os.listdir(path)) if not entry.startswith((".", "_"))]
    return [file for entry in entries for file in _under(os.path.join(path, entry))]


def _refuse_logged_tables(files: Sequence[str]) -> None:
    for folder in {folder for file in files for folder in pathlib.Path(file).absolute().parents}:
        for log, (kind, reader) in _LOGS.items():
            if glob.glob(log, root_dir=folder):
                raise FormatError(
                    f"{folder} is {kind} table, whose files also hold the rows that were deleted. Pass {reader}."
                )


def partition_of(path: str, wanted: Sequence[str]) -> dict[str, str | None]:
    """The wanted columns that the path has as folders such as `country=fr`, as Hive and Spark write them."""
    named = [name for name in wanted if "=" in path and f"/{name}=" in f"/{os.path.dirname(path)}"]
    if not named:
        return {}
    import pyarrow as pa
    from pyarrow import dataset

    partitioning = dataset.HivePartitioning(pa.schema([(name, pa.string()) for name in named]))
    try:
        return dataset.get_partition_keys(partitioning.parse(path))
    except (pa.ArrowInvalid, UnicodeError) as error:
        raise FormatError(f"cannot read the columns in the path {path!r}: {error}") from None
