"""Checkpoints in one file for each rank, and reading some of an array's rows without ever holding the others.

The manifest is an array file with no arrays. Its notes name the ranks' files, which lie beside it, give the height
of each array that is split, and hold the notes of each part ("params", "states"). In a rank's file an array is named
PART/NAME. File k of n has rows k, k + n, ... of the split arrays, and file 0 has the others too.
"""

from __future__ import annotations

import math
import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from graphc._disk.access import PathLike, blaming, file_name, reading
from graphc._files import container, keyed, mxnet
from graphc._files.container import Contents, Listed, field
from graphc._files.source import Source, Span
from graphc.ndarray._values import checked_shape, nearest_dtype, row_blocks
from graphc.runtime.errors import FormatError
from graphc.runtime.keyed import shares
from graphc.runtime.keyed.store import KeyedStore
from graphc.runtime.memory.store import Store
from graphc.runtime.routines.keys import SLOTS

VERSION = 1
KEY = "shards"


class _Piece(NamedTuple):
    path: Path
    identity: tuple[int, ...]
    listed: Listed


@dataclass(frozen=True)
class Unread:
    """An array that is still in its files. Piece k of n has rows k, k + n, ..."""

    shape: tuple[int, ...]
    dtype: str
    stype: str
    pieces: tuple[_Piece, ...]

    def rows(self, first: int = 0, step: int = 1) -> Store:
        """Rows `first::step`."""
        count = len(self.pieces)
        if count == step:
            with _opened(self.pieces[first]) as source:
                return source.store(*self.pieces[first].listed)
        shape = (len(range(first, self.shape[0], step)), *self.shape[1:])
        store = Store.zeros("dense" if self.stype == "default" else "table", shape, self.dtype)
        for k, piece in enumerate(self.pieces):
            for own, values in _blocks(piece) if (k - first) % math.gcd(count, step) == 0 else ():
                rows = own * count + k
                wanted = rows % step == first
                rows = rows[wanted] // step
                store.buffers[0][rows] = values[wanted]
                if store.layout == "table":
                    np.bitwise_or.at(store.buffers[1], rows >> 3, (1 << (rows & 7)).astype(np.uint8))
        return store

    def fits(self, store: Store) -> bool:
        """Whether `read_into` can take the store as it is. Indices are checked here, so that it cannot fail halfway."""
        values, *indices = self.pieces[0].listed.spans
        alike = (self.shape, values.dtype.name, self.stype) == (store.shape, store.dtype, store.stype)
        if len(self.pieces) > 1 or not alike or store.layout not in ("dense", "table"):
            return False
        with _opened(self.pieces[0]) as source:
            for span in indices:
                source.check_rows(self.shape[0], span)
        return True

    def read_into(self, store: Store) -> None:
        """Replace the store's values, without holding the old and the new at once."""
        if store.layout == "table":
            store.adopt(Store.zeros("table", store.shape, store.dtype))
            store.adopt(self.rows())
            store.make_table()
            return
        with _opened(self.pieces[0]) as source:
            source.read_into(store.write()[0], self.pieces[0].listed.spans[0])


@dataclass(frozen=True)
class UnreadKeyed(Unread):
    """A keyed table that is still in the ranks' files. `parts` has, for each rank, its note and its arrays."""

    name: str
    parts: tuple[tuple[Any, dict[str, _Piece]], ...]

    def rows(self, first: int = 0, step: int = 1) -> Store:
        """The keys of rank `first` among `step`."""
        if len(self.parts) == step:
            return self._saved_by(first)
        snapshots = [shares.share(self._saved_by(k).snapshot(), first, step) for k in range(len(self.parts))]
        return KeyedStore.of(*shares.joined(snapshots))

    def fits(self, store: Store) -> bool:
        return False

    def _saved_by(self, rank: int) -> KeyedStore:
        facts, pieces = self.parts[rank]
        with _opened(self.pieces[rank]) as source:
            table = keyed.table(self.name, facts, {key: source.store(*its.listed) for key, its in pieces.items()})
            if (table.shape, table.dtype) != (self.shape, self.dtype):
                raise FormatError(f"its part of {self.name!r} does not fit the others")
            if (shares.owners(table.index.keys_of(table.index.slots()), len(self.parts)) != rank).any():
                raise FormatError(f"its part of {self.name!r} holds another rank's keys")
            return table


def _unread_keyed(name: str, files: Sequence[dict[str, _Piece]], notes: Sequence[Any]) -> UnreadKeyed:
    keys = [keyed.part_name(name, part) for part in keyed.PARTS]
    if not all(key in pieces for key in keys for pieces in files) or len(files[0][keys[0]].listed.spans[0].shape) != 2:
        raise FormatError(f"one of its files lacks {name!r}")
    rows = tuple(pieces[keys[0]] for pieces in files)
    parts = tuple(
        (field(its, name, dict), {key: pieces[key] for key in keys}) for its, pieces in zip(notes, files, strict=True)
    )
    span = rows[0].listed.spans[0]
    return UnreadKeyed((SLOTS, span.shape[1]), span.dtype.name, "row_sparse", rows, name, parts)


def _identity(source: Source) -> tuple[int, ...]:
    status = os.fstat(source.file.fileno())
    return status.st_size, status.st_mtime_ns


@contextmanager
def _opened(piece: _Piece) -> Iterator[Source]:
    with reading(piece.path) as file, blaming(piece.path):
        if _identity(source := Source(file)) != piece.identity:
            raise FormatError("it has changed since the checkpoint was opened")
        yield source


def _part_of(source: Source, span: Span, block: slice) -> np.ndarray:
    start = span.offset + block.start * math.prod(span.shape[1:]) * span.dtype.itemsize
    return source.store("default", (), [Span(start, (block.stop - block.start, *span.shape[1:]), span.dtype)]).buffers[
        0
    ]


def _blocks(piece: _Piece) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The numbers and values of a dense or row-sparse piece's rows, a few at a time."""
    (values, *indices), last = piece.listed.spans, -1
    with _opened(piece) as source:
        for block in row_blocks(values.shape):
            rows = _part_of(source, indices[0], block) if indices else np.arange(block.start, block.stop)
            if rows[0] <= last or rows[-1] >= piece.listed.shape[0] or (np.diff(rows) <= 0).any() or rows.min() < 0:
                raise FormatError("the indices of a row_sparse array are out of order or out of range")
            last = rows[-1]
            yield rows, _part_of(source, values, block)


def checksum(arrays: Mapping[str, Unread]) -> int:
    """`container.checksum` of arrays that have one piece each."""
    value = 0
    for name in sorted(arrays):
        [piece] = arrays[name].pieces
        with _opened(piece) as source:
            for block in row_blocks((span := piece.listed.spans[0]).shape):
                value = zlib.crc32(_part_of(source, span, block).reshape(-1).view(np.uint8).data, value)
    return value


def _pieces(path: Path) -> tuple[dict[str, _Piece], dict[str, Any]]:
    with reading(path) as file, blaming(path):
        from_mxnet, source = mxnet.recognises(file.read(8)), Source(file)
        listed, _, notes = (*mxnet.listing(source), {}) if from_mxnet else container.listing(source)
        return {name: _Piece(path, _identity(source), its) for name, its in listed.items()}, notes


def _joined(name: str, pieces: Sequence[_Piece], height: int | None) -> Unread:
    stype, listed, (first, *_) = pieces[0].listed
    shape = checked_shape(listed if height is None else [height, *listed[1:]])
    for k, (_, _, (its_stype, its_shape, (values, *indices))) in enumerate(pieces):
        expected = (len(range(k, shape[0], len(pieces))), *shape[1:]) if shape else ()
        fits = (its_stype, tuple(its_shape), values.dtype) == (stype, expected, first.dtype)
        if stype == "row_sparse":
            fits &= (indices[0].dtype, values.shape) == (np.int64, (*indices[0].shape, *shape[1:]))
            fits &= len(indices[0].shape) == 1
        else:
            fits &= values.shape == expected if stype == "default" else len(pieces) == 1
        if not fits:
            raise FormatError(f"the part of {name!r} in {pieces[k].path.name} does not fit the others")
    return Unread(shape, nearest_dtype(first.dtype), stype, tuple(pieces))


def files_of(path: PathLike, notes: Mapping[str, Any]) -> list[Path]:
    """The ranks' files that a manifest names."""
    manifest = field(dict(notes), KEY, dict)
    if manifest.get("version") != VERSION:
        raise FormatError(f"its manifest has version {manifest.get('version')!r}, and this graphc reads {VERSION}")
    names = field(manifest, "files", list)
    if not names or not all(isinstance(name, str) and name and Path(name).name == name for name in names):
        raise FormatError("its manifest has to name files that lie beside it")
    return [Path(file_name(path)).with_name(name) for name in names]


def has_arrays(path: PathLike) -> bool:
    with reading(path) as file:
        return container.recognises(start := file.read(9)) or mxnet.recognises(start)


def notes_of(path: PathLike) -> dict[str, Any] | None:
    """The notes of a file, or None if graphc did not write it."""
    with reading(path) as file:
        return _pieces(Path(file_name(path)))[1] if container.recognises(file.read(9)) else None


def unread(path: PathLike, part: str) -> tuple[dict[str, Unread], dict[str, Any]]:
    """The arrays and notes of a file of graphc's or MXNet's or, if that is a manifest, of one of its parts."""
    own, notes = _pieces(Path(file_name(path)))
    with blaming(path):
        if KEY not in notes:
            return {name: _joined(name, [piece], None) for name, piece in own.items()}, notes
        paths, manifest = files_of(path, notes), notes[KEY]
        parts, heights = field(manifest, "parts", dict), field(manifest, "heights", dict)
        if part not in parts:
            raise FormatError(f"it was saved without the {part}")
        files, tables = [], []
        for rank, its in enumerate(paths):
            pieces, stamp = _pieces(its)
            tables.append(field({keyed.KEY: {}} | stamp, keyed.KEY, dict))
            stamp.pop(keyed.KEY, None)
            if stamp != {"checkpoint": manifest.get("checkpoint"), "rank": rank}:
                raise FormatError(f"{its.name} belongs to another checkpoint, or to another rank")
            files.append(pieces)
        arrays: dict[str, Unread] = {}
        inner = {keyed.part_name(name, its) for name in tables[0] for its in keyed.PARTS}
        for key in (key for key in {**files[0], **heights} if key.startswith(f"{part}/") and key not in inner):
            if key in tables[0]:
                arrays[key.partition("/")[2]] = _unread_keyed(key, files, tables)
                continue
            holders = files if key in heights else files[:1]
            if not all(key in pieces for pieces in holders):
                raise FormatError(f"one of its files lacks {key!r}")
            height = field(heights, key, int) if key in heights else None
            arrays[key.partition("/")[2]] = _joined(key, [pieces[key] for pieces in holders], height)
        return arrays, field(parts, part, dict)


def whole(path: PathLike, part: str) -> Contents:
    arrays, notes = unread(path, part)
    return Contents({name: array.rows() for name, array in arrays.items()}, notes=notes)
