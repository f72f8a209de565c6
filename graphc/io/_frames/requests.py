"""A server's request of a few rows as a model's inputs, with no Arrow, no thread, and one call for all its keys.

It takes only plain values that the columns accept. Anything else goes to a `FrameIter`, which words the errors.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from graphc.io._frames import hashing, kinds, spelling
from graphc.io._frames.columns import Categories, Keys, Numbers
from graphc.io._frames.description import Description, is_record

_MOST_ROWS = 256  # from here on Arrow is as quick
_WORD = re.compile(r"[A-Za-z][!-&(-~]*").fullmatch  # text that no rule spells anew, but those for some short words


class _NotPlainError(Exception):
    pass


class RequestEncoder:
    """Made once for a model's columns, whose kinds must not change afterwards."""

    def __init__(self, columns: Mapping[str, Description]) -> None:
        self._descriptions = list(columns.values())
        self._serves = all(description.version == hashing.VERSION for description in self._descriptions)
        self._columns = list(dict.fromkeys(name for description in self._descriptions for name in description._names))
        self._keys = {name: description for name, description in columns.items() if isinstance(description, Keys)}
        self._others = {
            name: (description, _number_reader(description))
            for name, description in columns.items()
            if name not in self._keys
        }
        cells = {
            name: [
                (column, _speller(description, column), hashing.seed_of(description.namespace or column))
                for column in description._names
            ]
            for name, description in self._keys.items()
        }
        self._lists = {name: cells[name][0] for name, description in self._keys.items() if description._listed}
        self._singles = [cell for name in cells if name not in self._lists for cell in cells[name]]
        self._seeds = [seed for _, _, seed in self._singles]
        self._places: dict[str, int | slice] = {}  # of each input's columns among the singles
        start = 0
        for name, description in self._keys.items():
            if name not in self._lists:
                self._places[name] = slice(start, start + len(description._names)) if description._row_shape else start
                start += len(description._names)
        self._buckets = [(name, description.buckets) for name, description in self._keys.items() if description.buckets]

    def __call__(self, request: Any) -> dict[str, np.ndarray] | None:
        """The arrays by the inputs' names, or None."""
        try:
            rows = self._rows(request) if self._serves else ()
            return self._encoded(rows) if rows else None
        except (_NotPlainError, KeyError, OverflowError, TypeError, UnicodeError):
            return None

    def _rows(self, request: Any) -> Sequence[Any]:
        if type(request) is list:
            return request if len(request) <= _MOST_ROWS and all(type(row) is dict for row in request) else ()
        if type(request) is not dict:
            return ()
        columns = [request[name] for name in self._columns]
        if (types := set(map(type, columns))) != {list}:
            return (request,) if types & {str, int, float} else ()
        if len(set(map(len, columns))) > 1 or not 0 < len(columns[0]) <= _MOST_ROWS:
            return ()
        if not self._singles and is_record(request, self._descriptions):
            return (request,)
        return [dict(zip(self._columns, row, strict=True)) for row in zip(*columns, strict=True)]

    def _encoded(self, rows: Sequence[Any]) -> dict[str, np.ndarray]:
        texts = [spell(row[column]) for row in rows for column, spell, _ in self._singles]
        seeds, singles, lengths = self._seeds * len(rows), len(texts), {}
        for name, (column, spell, seed) in self._lists.items():
            lists = [_items(row[column], self._keys[name], spell) for row in rows]
            lengths[name] = list(map(len, lists))
            texts += itertools.chain.from_iterable(lists)
            seeds += [seed] * sum(lengths[name])
        keys = hashing.keys_of_texts(texts, seeds)
        matrix, start = keys[:singles].reshape(len(rows), len(self._singles)), singles
        arrays = {name: matrix[:, place] for name, place in self._places.items()}
        for name, counts in lengths.items():
            arrays[name], start = keys[start : start + sum(counts)], start + sum(counts)
        for name, buckets in self._buckets:
            arrays[name] = arrays[name].copy()
            hashing.put_in_buckets(arrays[name], buckets)
        for name, counts in lengths.items():
            arrays[name] = _padded(arrays[name], counts, self._keys[name].max_length)
        for name, (description, read) in self._others.items():
            arrays[name] = _numbers(rows, description, read)
        return arrays


def _speller(description: Description, column: str, words: tuple[str, ...] | None = None) -> Callable[[Any], str]:
    """The function that gives the text to hash for a value of the column."""
    known, words = description._remembered()[column], description._missing_values or () if words is None else words
    missing = spelling.missing_texts(words, known)
    special, takes_words = missing | spelling.TRUTH_VALUES.keys(), known == 0 or known & kinds.TEXT
    takes_numbers = not kinds.conflict(known, kinds.NUMBER)

    def spell(value: Any) -> str:
        kind = type(value)
        if kind is str:
            if takes_words and value not in special and ((value.isalnum() and value.isascii()) or _WORD(value)):
                return value
            carrier = kinds.TEXT
        elif kind is int and takes_numbers:
            return "" if (value := str(value)) in missing else value
        elif value is None or (kind is float and math.isnan(value)):
            return ""
        elif kind is bool or (kind is float and abs(value) < 2**53):
            value, carrier = spelling.spelt(value), kinds.NUMBER * (kind is float)
        else:
            raise _NotPlainError
        reading = kinds.read_as(known, carrier)
        text, found = spelling.canonical(value, reading)
        if text in spelling.missing_texts(words, reading):
            return ""
        if kinds.conflict(known, found | carrier):
            raise _NotPlainError
        return text

    return spell


def _items(cell: Any, description: Description, read: Callable[[Any], Any]) -> list[Any]:
    if type(cell) is str and description.split and (text := cell.strip()) and text[0] not in "[({":
        if text in (description._missing_values or ()):
            return []
        cell = cell.split(description.split)
        cell = [item for item in cell if item] if description.split == " " else cell
    elif cell is None or (type(cell) is str and not cell):
        return []
    elif type(cell) is not list:
        raise _NotPlainError
    items, most = list(map(read, cell)), description.max_length
    if most is None or len(items) <= most:
        return items
    if description.keep is None:
        raise _NotPlainError
    return items[:most] if description.keep == "first" else items[-most:]


def _padded(items: np.ndarray, lengths: Sequence[int], width: int | None) -> np.ndarray:
    out, start = np.zeros((len(lengths), width or max(1, *lengths)), items.dtype), 0
    for row, length in enumerate(lengths):
        out[row, :length], start = items[start : start + length], start + length
    return out


def _number_reader(description: Description) -> Callable[[Any], Any]:
    """The function that gives the number for a value of `Numbers` or `Categories`."""
    if isinstance(description, Categories):
        spell = _speller(description, description._names[0], description._unlisted(description._missing_values or ()))
        known = {spelling.canonical(text, description._listed_kinds)[0]: n for text, n in description.values.items()}
        unknown = description.unknown
        return lambda value: known[spell(value)] if unknown is None else known.get(spell(value), unknown)
    assert isinstance(description, Numbers)
    largest = 2**53 - 1 if description.dtype == "int64" else float(np.finfo(description.dtype).max)
    types = (int, bool) if description.dtype == "int64" else (int, float, bool)
    refused, missing = {*description._missing_numbers(), *[0] * description._is_looked_up}, description.missing

    def read(value: Any) -> Any:
        if type(value) in types and -largest <= value <= largest and value not in refused:
            return value
        if missing is not None and (value is None or (type(value) is float and math.isnan(value))):
            return missing
        raise _NotPlainError

    return read


def _numbers(rows: Sequence[Any], description: Description, read: Callable[[Any], Any]) -> np.ndarray:
    names = description._names
    if description._listed:
        lists = [_items(row[names[0]], description, read) for row in rows]
        items = np.array(list(itertools.chain.from_iterable(lists)), description.dtype)
        return _padded(items, list(map(len, lists)), description.max_length)
    out = np.array([[read(row[name]) for name in names] for row in rows], description.dtype)
    return out if description._row_shape else out[:, 0]
