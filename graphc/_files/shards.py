"""Checkpoints in one file for each rank, and reading some of an array's rows without ever holding the others.

The manifest is an array file with no arrays. Its notes name the ranks' files, which lie beside it, give the height
of each array that is split, and hold the notes of each part ("params", "states"). In a rank's file an array is named
PART/NAME. File k of n has rows k, k + n, ... of the split arrays, and file 0 has the others too.

In a checkpoint of the changes, the manifest builds on the earlier manifest, and each rank's file on that rank's.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from graphc._disk.access import blaming
from graphc._files import chains, headers, keyed, loading
from graphc._files.container import Contents, Listed, field
from graphc._files.headers import Header
from graphc._files.source import is_read_as_table
from graphc.ndarray._values import checked_shape, nearest_dtype, row_blocks
from graphc.runtime.errors import FormatError
from graphc.runtime.keyed import shares
from graphc.runtime.keyed.store import KeyedStore
from graphc.runtime.memory.store import INDEXING_BYTES, Store
from graphc.runtime.routines.keys import SLOTS

VERSION = 1
KEY = "shards"


class _Piece(NamedTuple):
    """The array `key` is whole in `file`, and the files `later`, from the latest backwards, have changes to it."""

    file: Header
    key: str
    later: tuple[Header, ...] = ()

    @property
    def listed(self) -> Listed:
        return self.file.arrays[self.key]

    def read(self) -> Store:
        return loading.stores([*self.later, self.file], [self.key])[self.key]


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
            return self.pieces[first].read()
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
        """Whether `read_into` can take the store as it is. The file is checked here, so that it cannot fail halfway."""
        values, *_ = spans = self.pieces[0].listed.spans
        alike = (self.shape, values.dtype.name, self.stype) == (store.shape, store.dtype, store.stype)
        is_whole = len(self.pieces) == 1 and not self.pieces[0].later
        if not is_whole or not alike or store.layout not in ("dense", "table") or store.missing:
            return False
        with self.pieces[0].file.opened() as source:
            source.check(self.shape, spans)
        return True

    def room(self, store: Store) -> int:
        """The most bytes that `read_into` needs."""
        store.read()
        if store.layout == "dense":
            return 0
        values, indices = self.pieces[0].listed.spans
        if is_read_as_table(self.shape[0], indices.shape[0]):
            return store.room_for_another() + 2 * indices.nbytes
        return 2 * store.room_for_another() + values.nbytes + INDEXING_BYTES * indices.shape[0]

    def read_into(self, store: Store) -> None:
        """Replace the store's values, without holding the old and the new at once."""
        if store.layout == "table":
            store.adopt(Store.zeros("rows", store.shape, store.dtype))
            store.adopt(self.rows())
            store.make_table()
            return
        with self.pieces[0].file.opened() as source:
            source.read_into(store.write()[0], self.pieces[0].listed.spans[0])
        store.end_write()


@dataclass(frozen=True)
class UnreadKeyed(Unread):
    """A keyed table that is still in the ranks' files."""

    def rows(self, first: int = 0, step: int = 1) -> Store:
        """The keys of rank `first` among `step`."""
        if len(self.pieces) == step:
            return self._saved_by(first)
        snapshots = [shares.share(self._saved_by(k).snapshot(), first, step) for k in range(len(self.pieces))]
        return KeyedStore.of(*shares.joined(snapshots))

    def fits(self, store: Store) -> bool:
        return False

    def _saved_by(self, rank: int) -> KeyedStore:
        table, (file, key, later) = self.pieces[rank].read(), self.pieces[rank]
        last = later[0] if later else file
        with blaming(last.path):
            if not isinstance(table, KeyedStore) or (table.shape, table.dtype) != (self.shape, self.dtype):
                raise FormatError(f"its part of {key!r} does not fit the others")
            if (shares.owners(table.index.keys_of(table.index.slots()), len(self.pieces)) != rank).any():
                raise FormatError(f"its part of {key!r} holds another rank's keys")
        keyed.note_saved({key: table}, last.identity)
        return table


def _joined_keyed(name: str, pieces: Sequence[_Piece]) -> UnreadKeyed:
    rows = pieces[0].file.arrays.get(keyed.part_name(name, "rows"))
    if rows is None or len((span := rows.spans[0]).shape) != 2:
        raise FormatError(f"one of its files lacks {name!r}")
    return UnreadKeyed((SLOTS, span.shape[1]), span.dtype.name, "row_sparse", tuple(pieces))


def _blocks(piece: _Piece) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The numbers and values of a dense or row-sparse piece's rows, a few at a time."""
    if piece.later:
        store = piece.read()
        held, *marks = store.read()
        for block in row_blocks(store.shape):
            rows = np.arange(block.start, block.stop)
            rows = rows[marks[0][rows >> 3] >> (rows & 7) & 1 == 1] if marks else rows
            yield rows, held[rows]
        return
    spans, last = piece.listed.spans, -1
    with piece.file.opened() as source:
        readers = [source.blocks(span, row_blocks(spans[0].shape)) for span in spans]
        for (block, values), *indices in zip(*readers, strict=True):
            rows = indices[0][1] if indices else np.arange(block.start, block.stop)
            if rows[0] <= last or rows[-1] >= piece.listed.shape[0] or (np.diff(rows) <= 0).any() or rows.min() < 0:
                raise FormatError("the indices of a row_sparse array are out of order or out of range")
            last = rows[-1]
            yield rows, values


def checksum(arrays: Mapping[str, Unread]) -> int:
    """`container.checksum` of arrays that have one piece each."""
    value = 0
    for name in sorted(arrays):
        [piece] = arrays[name].pieces
        with piece.file.opened() as source:
            for _, values in source.blocks(piece.listed.spans[0]):
                value = zlib.crc32(values.reshape(-1).view(np.uint8).data, value)
    return value


def _pieces(header: Header) -> dict[str, _Piece]:
    """Of each array in a file. Only headers are read, of that file and of those that it builds on."""
    found, pending, later = dict[str, _Piece](), list(order := loading.names(header)), list[Header]()
    for file in chains.backwards(header):
        in_part, held, chain = loading.partial(file), loading.names(file), tuple(later)
        found |= {key: _Piece(file, key, chain) for key in pending if key in held and key not in in_part}
        if not (pending := [key for key in pending if key in in_part]):
            break
        later.append(file)
    if missing := order.keys() - found.keys():
        raise FormatError(f"its changes to {min(missing)!r} do not fit the earlier checkpoint")
    return {key: found[key] for key in order}


def _joined(name: str, pieces: Sequence[_Piece], height: int | None) -> Unread:
    if any(piece.key in keyed.tables(piece.file.notes) for piece in pieces):
        return _joined_keyed(name, pieces)
    stype, listed, (first, *_) = pieces[0].listed
    shape = checked_shape(listed if height is None else [height, *listed[1:]])
    for k, (its_stype, its_shape, (values, *indices)) in enumerate(piece.listed for piece in pieces):
        expected = (len(range(k, shape[0], len(pieces))), *shape[1:]) if shape else ()
        fits = (its_stype, tuple(its_shape), values.dtype) == (stype, expected, first.dtype)
        if stype == "row_sparse":
            fits &= (indices[0].dtype, values.shape) == (np.int64, (*indices[0].shape, *shape[1:]))
            fits &= len(indices[0].shape) == 1
        else:
            fits &= values.shape == expected if stype == "default" else len(pieces) == 1
        if not fits:
            raise FormatError(f"the part of {name!r} in {pieces[k].file.path.name} does not fit the others")
    return Unread(shape, nearest_dtype(first.dtype), stype, tuple(pieces))


def files_of(header: Header) -> list[Path]:
    """The ranks' files that a manifest names."""
    manifest = field(header.notes, KEY, dict)
    if manifest.get("version") != VERSION:
        raise FormatError(f"its manifest has version {manifest.get('version')!r}, and this graphc reads {VERSION}")
    names = field(manifest, "files", list)
    if not names or not all(isinstance(name, str) and name and Path(name).name == name for name in names):
        raise FormatError("its manifest has to name files that lie beside it")
    return [header.path.with_name(name) for name in names]


def notes_of(header: Header, part: str) -> dict[str, Any]:
    """The notes of a file or, if that is a manifest, of one of its parts."""
    if KEY not in header.notes:
        return header.notes
    with blaming(header.path):
        if part not in (parts := field(header.notes[KEY], "parts", dict)):
            raise FormatError(f"it was saved without the {part}")
        return field(parts, part, dict)


def unread(header: Header, part: str) -> tuple[dict[str, Unread], dict[str, Any]]:
    """The arrays and notes of a file of graphc's or MXNet's or, if that is a manifest, of one of its parts."""
    with blaming(header.path):
        if KEY not in header.notes:
            return {name: _joined(name, [piece], None) for name, piece in _pieces(header).items()}, header.notes
        paths, manifest, notes = files_of(header), header.notes[KEY], notes_of(header, part)
        heights, files = field(manifest, "heights", dict), []
        for rank, rank_path in enumerate(paths):
            file = headers.read(rank_path)
            if (file.notes.get("checkpoint"), file.notes.get("rank")) != (manifest.get("checkpoint"), rank):
                raise FormatError(f"{rank_path.name} belongs to another checkpoint, or to another rank")
            files.append(_pieces(file))
        arrays: dict[str, Unread] = {}
        for key in (key for key in {**files[0], **heights} if key.startswith(f"{part}/")):
            holders = files if key in heights else files[:1]
            if not all(key in pieces for pieces in holders):
                raise FormatError(f"one of its files lacks {key!r}")
            height = field(heights, key, int) if key in heights else None
            arrays[key.partition("/")[2]] = _joined(key, [pieces[key] for pieces in holders], height)
        return arrays, notes


def whole(header: Header, part: str) -> Contents:
    arrays, notes = unread(header, part)
    return Contents({name: array.rows() for name, array in arrays.items()}, notes=notes)
