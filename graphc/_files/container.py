"""Safetensors files: plain ones, and graphc's, whose metadata says which tensors make up each array.

The safetensors library wants each tensor whole in memory, which a table with absent rows is not. So the container
is written and read here, in pieces.
"""

from __future__ import annotations

import json
import math
import struct
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from graphc._files import keyed
from graphc._files.source import BFLOAT16, MOST_ARRAYS, PARTS_OF_STYPE, Source, Span
from graphc.ndarray._values import BLOCK, checked_shape, row_blocks
from graphc.runtime.errors import FormatError, InvalidValueError
from graphc.runtime.memory.store import Store

VERSION = 1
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
    pieces: Iterable[np.ndarray]


def write(file: BinaryIO, contents: Contents) -> None:
    stores, notes = keyed.flattened(contents.stores, contents.notes)
    contents = contents._replace(stores=stores, notes=notes)
    tensors: dict[str, _Tensor] = {}
    arrays = []
    for name, store in contents.stores.items():
        keys = []
        for suffix, tensor in zip(PARTS_OF_STYPE[store.stype], _tensors(store), strict=True):
            key = name + suffix
            while key in tensors or key == _METADATA or (key != name and key in contents.stores):
                key += "_"
            tensors[key] = tensor
            keys.append(key)
        arrays.append({"name": name, "stype": store.stype, "shape": list(map(int, store.shape)), "tensors": keys})
    description = json.dumps({"arrays": arrays, "named": contents.named, "notes": dict(contents.notes)})
    header: dict[str, Any] = {_METADATA: {"format": "graphc", "version": str(VERSION), "contents": description}}
    widest_first = sorted(tensors.items(), key=lambda item: -np.dtype(item[1].dtype).itemsize)  # aligns them all
    end = 0
    for key, (dtype, shape, _) in widest_first:
        start, end = end, end + int(math.prod(shape)) * np.dtype(dtype).itemsize
        header[key] = {"dtype": _CODES[dtype], "shape": list(map(int, shape)), "data_offsets": [start, end]}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    if len(arrays) > MOST_ARRAYS or len(text) > LARGEST_HEADER:
        raise InvalidValueError(f"a file holds at most {MOST_ARRAYS:,} arrays and {LARGEST_HEADER >> 20} MiB of names")
    file.write(struct.pack("<Q", len(text)) + text)
    for _, tensor in widest_first:
        for piece in tensor.pieces:
            file.write(piece.reshape(-1).view(np.uint8).data)


def checksum(stores: Mapping[str, Store]) -> int:
    """A number that tells the stored values of these arrays from others."""
    value, stores = 0, keyed.flattened(stores, {})[0]
    for name in sorted(stores):
        for piece in _tensors(stores[name])[0].pieces:
            value = zlib.crc32(piece.reshape(-1).view(np.uint8).data, value)
    return value


def _tensors(store: Store) -> list[_Tensor]:
    buffers = store.read()
    if store.layout != "table":
        return [_Tensor(buffer.dtype.name, buffer.shape, [buffer]) for buffer in buffers]
    values, bitmap = buffers
    count = sum(len(rows) for rows in _marked(bitmap))
    pieces = (values[rows[block]] for rows in _marked(bitmap) for block in row_blocks((len(rows), *store.shape[1:])))
    return [
        _Tensor(store.dtype, (count, *store.shape[1:]), [values] if count == len(values) else pieces),
        _Tensor("int64", (count,), _marked(bitmap)),
    ]


def _marked(bitmap: np.ndarray) -> Iterator[np.ndarray]:
    """The rows that a table stores, a few at a time."""
    for start in range(0, len(bitmap), BLOCK // 8):
        if (marks := bitmap[start : start + BLOCK // 8]).any():
            yield np.flatnonzero(np.unpackbits(marks, bitorder="little")) + start * 8


def recognises(start: bytes) -> bool:
    return start[8:9] == b"{"


def read(source: Source) -> Contents:
    header, metadata, start = _header(source)
    if metadata is None:
        _check_count(len(header))
        spans = _spans(header, start, source, _DTYPES | _WIDENED)
        return Contents({name: source.store("default", span.shape, [span]) for name, span in spans.items()})
    listed, named, notes = _listing(header, metadata, start, source)
    return Contents({name: source.store(*its) for name, its in listed.items()}, named, notes)


def listing(source: Source) -> tuple[dict[str, Listed], bool, dict[str, Any]]:
    """What `read` would find in a file that graphc wrote, from the header alone."""
    header, metadata, start = _header(source)
    if metadata is None:
        raise FormatError("it is a safetensors file that graphc did not write, which only nd.load reads")
    return _listing(header, metadata, start, source)


def _header(source: Source) -> tuple[dict[str, Any], dict[str, Any] | None, int]:
    """The tensors' entries, graphc's metadata if it is there, and where the values start."""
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


def _listing(
    header: dict[str, Any], metadata: dict[str, Any], start: int, source: Source
) -> tuple[dict[str, Listed], bool, dict[str, Any]]:
    if metadata.get("version") != str(VERSION):
        raise FormatError(f"its format version is {metadata.get('version')!r}, and this graphc reads {VERSION}")
    spans = _spans(header, start, source, _DTYPES)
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


def _spans(header: Mapping[str, Any], start: int, source: Source, dtypes: Mapping[str, Any]) -> dict[str, Span]:
    """The tensors, which have to fill the rest of the file with no gap or overlap."""
    spans = {}
    for key, entry in header.items():
        code, offsets = field(entry, "dtype", str), field(entry, "data_offsets", list)
        if code not in dtypes:
            raise FormatError(f"tensor {key!r} has the dtype {code!r:.20}, which graphc does not read")
        if [type(offset) for offset in offsets] != [int, int]:
            raise FormatError(f"tensor {key!r} has bad offsets")
        spans[key] = Span(start + offsets[0], checked_shape(field(entry, "shape", list)), np.dtype(dtypes[code]))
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
    if not isinstance(record, dict) or type(record.get(key)) is not kind:
        raise FormatError(f"its header lacks a valid {key!r}")
    return record[key]
