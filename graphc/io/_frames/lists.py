"""Columns of lists: their items, whether Arrow holds them as lists or as text, and rows that are padded with zeros."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from graphc.io._frames import kinds
from graphc.io._frames.cells import CellError, as_text, as_text_with_kinds, decoded, holds_lists, shown, without

# A list as Python, NumPy or JSON prints it. The items' quotes and the word for a missing one differ.
_ITEM = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[-+]?\.?\d[\d.]*(?:[eE][-+]?\d+)?|None|null|nan|[Tt]rue|[Ff]alse"""
_PRINTED = rf"^\[\s*(?:(?:{_ITEM})(?:(?:,\s*|\s+)(?:{_ITEM}))*)?\s*\]$"
_ENCLOSED = r"^(?:\[[^\[\]]*\]|\{[^{}]*,[^{}]*\}|\([^()]*,[^()]*\)|\[[^\[\]]*(?:\[[^\[\]]*\][^\[\]]*)+\])$"
_ABRIDGED = r"^\[[^\[\]]* \.\.\.\s[^\[\]]*\]$"


class Lists(NamedTuple):
    """The lists of several rows, with no padding: row k has `items[offsets[k] : offsets[k + 1]]`."""

    items: Any
    offsets: np.ndarray

    @staticmethod
    def of(items: Any, lengths: np.ndarray) -> Lists:
        return Lists(items, np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]))

    def rows(self) -> np.ndarray:
        """The row of each item."""
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))

    def only(self, kept: np.ndarray) -> Lists:
        """The items for which the mask holds."""
        return Lists(self.items[kept], np.concatenate([[0], np.cumsum(kept)])[self.offsets])

    def cut(self, width: int, keep: str | None, column: str) -> Lists:
        lengths = np.diff(self.offsets)
        if not (long := lengths > width).any():
            return self
        if keep is None:
            row, advice = int(np.argmax(long)), "Raise it, or cut long lists with keep='first' or keep='last'."
            raise CellError(column, row, f"the list has {lengths[row]} items, and max_length is {width}. {advice}")
        first = self.offsets[1:] - width if keep == "last" else self.offsets[:-1]
        places = np.arange(len(self.items)) - np.repeat(first, lengths)
        return self.only((places >= 0) & (places < width))

    def in_arrow(self) -> Any:
        """As an array that can be sliced, picked from and joined."""
        import pyarrow as pa

        return pa.LargeListArray.from_arrays(self.offsets, self.items)


def padded(lists: Any, width: int | None, least: int) -> tuple[np.ndarray, np.ndarray]:
    """Arrow's lists of numbers as a matrix, and the mask of their items.

    It has that width, or else is as wide as the longest and at least `least`.
    """
    offsets, items = lists.offsets.to_numpy(), lists.values.to_numpy()
    lengths = np.diff(offsets)
    out = np.zeros((len(lengths), width or lengths.max(initial=least)), items.dtype)
    mask = np.arange(out.shape[1]) < lengths[:, None]
    out[mask] = items[offsets[0] : offsets[-1]]
    return out, mask


def is_printed(value: Any) -> bool:
    """Whether it is text such as `[3, 8]`, which stands for a list."""
    return isinstance(value, str) and value.startswith("[") and re.match(_PRINTED, value) is not None


def _flattened(cells: Any) -> Lists:
    import pyarrow.compute as pc

    return Lists.of(cells.flatten(), pc.list_value_length(cells).fill_null(0).to_numpy())


def _no_lists(column: str, row: int | None) -> CellError:
    return CellError(column, row, "it does not hold lists. For text such as 'a|b', give split='|'.")


def lists_of_version_1(cells: Any, column: str, split: str | None) -> Lists:
    import pyarrow as pa
    import pyarrow.compute as pc

    if holds_lists(cells.type):
        return _flattened(cells)
    if split is None and not pa.types.is_null(cells.type):
        raise _no_lists(column, None)
    return _flattened(pc.split_pattern(as_text(cells, column), split or " "))


def lists_of(cells: Any, column: str, split: str | None, missing_values: Sequence[str]) -> Lists:
    """A missing cell is an empty list, and a missing item keeps its place."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if holds_lists((plain := decoded(cells)).type):
        return _flattened(plain)
    text, carrier = as_text_with_kinds(cells, column)
    if not carrier & kinds.TEXT:  # where no list has two items, pandas reads the column as one of numbers
        present = text.is_valid()
        if split is None and present.true_count:
            raise _no_lists(column, None)
        return Lists.of(plain.filter(present), present.to_numpy(zero_copy_only=False))
    text = text.cast(pa.large_string())
    text = pc.if_else(without(pc.utf8_trim_whitespace(text), ["", *missing_values]).is_valid(), text, None)
    if split is None or pc.any(pc.match_substring_regex(text, r"^\s*[\[({]")).as_py():
        text, split = _without_brackets(text, column, split)
    if split == " ":  # several spaces are one, as between words
        text = pc.replace_substring_regex(pc.utf8_trim(text, " "), "  +", " ")
    return _flattened(pc.split_pattern(text, split))


def _without_brackets(text: Any, column: str, split: str | None) -> tuple[Any, str]:
    """The column with its printed lists in the form of the others, and what then stands between the items."""
    import pyarrow as pa
    import pyarrow.compute as pc

    trimmed = pc.utf8_trim_whitespace(text)
    printed = pc.match_substring_regex(trimmed, _PRINTED).fill_null(False)
    others = pc.if_else(printed, None, trimmed)
    unclear = pc.match_substring_regex(others, _ENCLOSED if split is None or "," in split else _ABRIDGED)
    if (row := pc.index(unclear, True).as_py()) >= 0:
        advice = "Write a list as JSON does, or its items with split= between them and with no brackets."
        raise CellError(column, row, f"{shown(text, row)} has brackets, and graphc cannot tell its items. {advice}")
    if split is None and (row := pc.index(others.is_valid(), True).as_py()) >= 0:
        raise _no_lists(column, row)
    if split is not None and not printed.true_count:
        return text, split
    between, rows = "\x1f\x1e", np.flatnonzero(printed.to_numpy(zero_copy_only=False))
    joined = []
    for row, cell in zip(rows.tolist(), trimmed.take(rows).to_pylist(), strict=True):
        try:
            items = list(map(_unquoted, re.findall(_ITEM, cell)))
        except (SyntaxError, ValueError):
            raise CellError(column, row, f"{cell!r:.80} has brackets, and an item that cannot be read") from None
        joined.append(between.join(items) if items else None)
    if split is not None:
        others = pc.replace_substring_regex(others, " +" if split == " " else re.escape(split), between)
    return pc.replace_with_mask(others, printed, pa.array(joined, text.type)), between


def _unquoted(item: str) -> str:
    if item[0] not in "'\"":
        return "" if item in ("None", "null", "nan") else item.removesuffix(".")  # NumPy prints 3.0 as "3."
    if "\\" not in item:
        return item[1:-1]
    return json.loads(item) if item[0] == '"' else ast.literal_eval(item)
