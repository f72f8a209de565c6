"""Safetensors files: plain ones, and graphc's, whose metadata says which tensors make up each array.

The safetensors library wants each tensor whole in memory, which a table with absent rows is not. So the container
is written and read here, in pieces. From version 2 on, the metadata has a checksum of each tensor and of itself.
"""

from __future__ import annotations

import json
import math
import re
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from graphc._files import keyed
from graphc._files.source import BFLOAT16, MOST_ARRAYS, PARTS_OF_STYPE, PIECE, Source, Span
from graphc.ndarray._values import BLOCK, checked_shape, row_blocks
from graphc.runtime.errors import FormatError, InvalidValueError
from graphc.runtime.keyed.store import KeyedStore, holding
from graphc.runtime.memory.store import Store

VERSION = 2
LARGEST_HEADER = 32 << 20

_CODES = {
    "float32": "F32",
    "float64": "F64",
    "int64": "I64",
    "int32": "I32",
    "int8": "I8",
    "uint8": "U8",
    "bool": "BOOL",
}
_DTYPES: dict[str, Any] = {code: dtype for dtype, code in _CODES.items()}
_WIDENED = {"F16": "<f2", "BF16": BFLOAT16, "I16": "<i2", "U16": "<u2", "U32": "<u4", "U64": "<u8"}
_METADATA = "__metadata__"


class Contents(NamedTuple):
    stores: Mapping[str, Store]
    named: bool = True  # False for a list of arrays, which are then named by their positions
    notes: Mapping[str, Any] = {}  # whatever else the writer needs back, as JSON


class Listed(NamedTuple):
    stype: str
    shape: list[int]
    spans: list[Span]


class _Tensor(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    pieces: Callable[[], Iterable[np.ndarray]]


def write(file: BinaryIO, contents: Contents) -> int:
    """Returns what `values_checksum` will find. The file is sound even if another thread changes the arrays."""
    # Reading a plain array may wait for a step, which may wait for a keyed table. So those are held afterwards.
    made = {name: _tensors(store) for name, store in contents.stores.items() if not isinstance(store, KeyedStore)}
    with holding(contents.stores.values()):
        stores, notes = keyed.flattened(contents.stores, contents.notes)
        tensors: dict[str, _Tensor] = {}
        arrays = []
        for name, store in stores.items():
            keys = []
            for suffix, tensor in zip(PARTS_OF_STYPE[store.stype], made.get(name) or _tensors(store), strict=True):
                key = name + suffix
                while key in tensors or key == _METADATA or (key != name and key in stores):
                    key += "_"
                tensors[key] = tensor
                keys.append(key)
            arrays.append({"name": name, "stype": store.stype, "shape": list(map(int, store.shape)), "tensors": keys})
        description = json.dumps({"arrays": arrays, "named": contents.named, "notes": notes})
        tensors = dict(sorted(tensors.items(), key=lambda item: -np.dtype(item[1].dtype).itemsize))  # aligns them all
        header = _encoded(description, tensors, dict.fromkeys(tensors, 0))
        if len(arrays) > MOST_ARRAYS or len(header) > LARGEST_HEADER:
            raise InvalidValueError(
                f"a file holds at most {MOST_ARRAYS:,} arrays and {LARGEST_HEADER >> 20} MiB of names"
            )
        if not file.seekable():  # a pipe needs the checksums first
            header = _encoded(description, tensors, {key: _copied(tensor, len) for key, tensor in tensors.items()})
        file.write(header)
        checksums = {key: _copied(tensor, file.write) for key, tensor in tensors.items()}
    if file.seekable():
        file.seek(0)
        file.write(_encoded(description, tensors, checksums))
    return _combined(checksums)


def _encoded(description: str, tensors: Mapping[str, _Tensor], checksums: Mapping[str, int]) -> bytes:
    """The header. Its length does not depend on the checksums."""
    entries, end = {}, 0
    for key, (dtype, shape, _) in tensors.items():
        start, end = end, end + int(math.prod(shape)) * np.dtype(dtype).itemsize
        entries[key] = {"dtype": _CODES[dtype], "shape": list(map(int, shape)), "data_offsets": [start, end]}
    listed = " ".join(f"{checksums[key]:08x}" for key in sorted(tensors))
    metadata = {"format": "graphc", "version": str(VERSION), "contents": description, "checksums": listed}
    metadata["header_checksum"] = _header_checksum(entries, metadata)
    text = json.dumps({_METADATA: metadata, **entries}, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return struct.pack("<Q", len(text)) + text


def _header_checksum(entries: Mapping[str, Any], metadata: Mapping[str, Any]) -> str:
    """It leaves the offsets out: wrong ones lead to other bytes, or to a gap."""
    tensors = [[key, entries[key]["dtype"], entries[key]["shape"]] for key in sorted(entries)]
    return f"{zlib.crc32(json.dumps([metadata['contents'], metadata['checksums'], tensors]).encode()):08x}"


def _copied(tensor: _Tensor, put: Callable[[bytes], int]) -> int:
    """Hand its bytes over, and return their checksum. Each piece is copied, so that the two cannot disagree."""
    value = 0
    for piece in tensor.pieces():
        data = piece.reshape(-1).view(np.uint8)
        for start in range(0, len(data), PIECE):
            put(copy := data[start : start + PIECE].tobytes())
            value = zlib.crc32(copy, value)
    return value


def values_checksum(listed: Mapping[str, Listed]) -> int:
    """A number that tells a file's values from others, from its header alone."""
    return _combined({span.name: span.checksum for array in listed.values() for span in array.spans})


def _combined(checksums: Mapping[str, int | None]) -> int:
    return zlib.crc32(json.dumps(checksums, sort_keys=True).encode())


def checksum(stores: Mapping[str, Store]) -> int:
    """A number that tells the stored values of these arrays from others."""
    value, stores = 0, keyed.flattened(stores, {})[0]
    for name in sorted(stores):
        for piece in _tensors(stores[name])[0].pieces():
            value = zlib.crc32(piece.reshape(-1).view(np.uint8).data, value)
    return value


def _tensors(store: Store) -> list[_Tensor]:
    buffers = store.read()
    if store.layout != "table":
        return [_Tensor(buffer.dtype.name, buffer.shape, [buffer].__iter__) for buffer in buffers]
    values, bitmap = buffers
    starts = range(0, len(bitmap), BLOCK // 8)
    marks = {start: part.copy() for start in starts if (part := bitmap[start : start + BLOCK // 8]).any()}
    count = sum(int(np.bitwise_count(part).sum()) for part in marks.values())

    def indices() -> Iterator[np.ndarray]:
        return (np.flatnonzero(np.unpackbits(part, bitorder="little")) + start * 8 for start, part in marks.items())

    def stored() -> Iterator[np.ndarray]:
        return (values[rows[block]] for rows in indices() for block in row_blocks((len(rows), *store.shape[1:])))

    return [
        _Tensor(store.dtype, (count, *store.shape[1:]), [values].__iter__ if count == len(values) else stored),
        _Tensor("int64", (count,), indices),
    ]


def recognises(start: bytes) -> bool:
    return start[8:9] == b"{"


def is_graphcs(source: Source) -> bool:
    return _header(source)[1] is not None


def read_plain(source: Source) -> Contents:
    """A file that another program wrote."""
    header, _, start = _header(source)
    _check_count(len(header))
    spans = _spans(header, start, source, _DTYPES | _WIDENED)
    return Contents({name: source.store("default", span.shape, [span]) for name, span in spans.items()})


def _header(source: Source) -> tuple[dict[str, Any], dict[str, Any] | None, int]:
    """The tensors' entries, graphc's metadata if it is there, and where the values start."""
    source.file.seek(0)
    (length,) = source.unpack("Q")
    if length > LARGEST_HEADER:
        raise FormatError(f"its header claims {length:,} bytes, and the limit is {LARGEST_HEADER >> 20} MiB")
    header = _parsed(source.take(length))
    metadata = header.pop(_METADATA, None)
    ours = isinstance(metadata, dict) and metadata.get("format") == "graphc"
    return header, metadata if ours else None, 8 + length


def _check_count(count: int) -> None:
    if count > MOST_ARRAYS:
        raise FormatError(f"it holds {count:,} arrays, and the limit is {MOST_ARRAYS:,}")


def listing(source: Source) -> tuple[dict[str, Listed], bool, dict[str, Any]]:
    """The arrays in a file that graphc wrote, whether they have names, and the notes."""
    header, metadata, start = _header(source)
    if metadata is None:
        raise FormatError("it is a safetensors file that graphc did not write, which only nd.load reads")
    if (version := metadata.get("version")) not in ("1", str(VERSION)):
        raise FormatError(f"its format version is {version!r}, and this graphc reads 1 and {VERSION}")
    spans = _spans(header, start, source, _DTYPES)
    if version != "1":
        spans = _with_checksums(spans, header, metadata)
    contents = _parsed(field(metadata, "contents", str))
    arrays = field(contents, "arrays", list)
    _check_count(len(arrays))
    listed = {}
    for array in arrays:
        name, stype, keys = field(array, "name", str), field(array, "stype", str), field(array, "tensors", list)
        # Each tensor is given out once, so the arrays can be no larger than the file.
        parts = [spans.pop(key) for key in keys if isinstance(key, str) and key in spans]
        if name in listed or stype not in PARTS_OF_STYPE or len(parts) != len(PARTS_OF_STYPE[stype]):
            raise FormatError(f"its header describes {name!r} wrongly")
        listed[name] = Listed(stype, field(array, "shape", list), parts)
    return listed, field(contents, "named", bool), field(contents, "notes", dict)


def _with_checksums(spans: dict[str, Span], header: dict[str, Any], metadata: dict[str, Any]) -> dict[str, Span]:
    field(metadata, "contents", str)
    checksums = re.findall("[0-9a-f]{8}", field(metadata, "checksums", str))
    if len(checksums) != len(spans) or metadata.get("header_checksum") != _header_checksum(header, metadata):
        raise FormatError("it is damaged: its header does not have the checksum that was saved")
    return {
        key: spans[key]._replace(checksum=int(digits, 16)) for key, digits in zip(sorted(spans), checksums, strict=True)
    }


def _spans(header: Mapping[str, Any], start: int, source: Source, dtypes: Mapping[str, Any]) -> dict[str, Span]:
    """The tensors, which have to fill the rest of the file with no gap or overlap."""
    spans = {}
    for key, entry in header.items():
        code, offsets = field(entry, "dtype", str), field(entry, "data_offsets", list)
        if code not in dtypes:
            raise FormatError(f"tensor {key!r} has the dtype {code!r:.20}, which graphc does not read")
        if [type(offset) for offset in offsets] != [int, int]:
            raise FormatError(f"tensor {key!r} has bad offsets")
        spans[key] = Span(start + offsets[0], checked_shape(field(entry, "shape", list)), np.dtype(dtypes[code]), key)
        if spans[key].nbytes != offsets[1] - offsets[0]:
            raise FormatError(f"the shape and the offsets of tensor {key!r} disagree")
    for span in sorted(spans.values(), key=lambda span: (span.offset, span.nbytes)):
        if span.offset != start:
            raise FormatError("its tensors overlap or leave a gap")
        start += span.nbytes
    source.require(0, start)
    if start < source.size:
        raise FormatError(f"it has {source.size - start:,} bytes after its last tensor")
    return spans


def _parsed(text: str | bytes) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"its header is not JSON: {error}") from None
    if not isinstance(value, dict):
        raise FormatError("its header is not a JSON object")
    return value


def field(record: Any, key: str, kind: type) -> Any:
    """An entry of a JSON object from a file."""
    if not isinstance(record, Mapping) or type(record.get(key)) is not kind:
        raise FormatError(f"its header lacks a valid {key!r}")
    return record[key]
