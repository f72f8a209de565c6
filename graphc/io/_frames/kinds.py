"""The kinds of values that a column held in training, and which later values would not get the same keys.

A set of kinds is an integer with a bit for each.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable

NUMBER = 1  # in its shortest spelling
CODE = 2  # text that reads as a number and is spelt another way, such as 007 or 1.10
WORDS = 4  # any other text
BOOLEAN, TIME, ZONED_TIME, TIME_OF_DAY, DURATION = 8, 16, 32, 64, 128
FLOAT32 = 256  # a fraction of a narrow float type, whose digits are not those of the same number as a float64
BYTES, PRINTED_BYTES = 512, 1024  # the second is text such as b'abc', which pandas writes for the first
TEXT = 2048  # the values came as text, whatever they read as, and not in a type of their own

_NAMES = {
    TEXT: "text",
    NUMBER: "numbers",
    CODE: "codes",
    WORDS: "words",
    BOOLEAN: "booleans",
    TIME: "times with no zone",
    ZONED_TIME: "times with a zone",
    TIME_OF_DAY: "times of day",
    DURATION: "durations",
    FLOAT32: "float32 fractions",
    BYTES: "bytes",
    PRINTED_BYTES: "printed bytes",
}
_BITS = {name: bit for bit, name in _NAMES.items()}


def names(kinds: int) -> list[str]:
    """The kinds as checkpoints hold them."""
    return [name for bit, name in _NAMES.items() if kinds & bit]


def named(listed: Iterable[str]) -> int:
    return sum({_BITS[name] for name in listed})


def are_numbers(kinds: int) -> bool:
    """Whether the column was one of numbers, so that text is read as a number."""
    return kinds & (NUMBER | TEXT) == NUMBER


def read_as(known: int, carrier: int) -> int:
    """The kinds by which to spell a block's values, given what the column held and what the block's type says."""
    return NUMBER if carrier & NUMBER and not are_numbers(known) else known


def carried(found: int, carrier: int) -> int:
    """The kinds of a block, given those that its values read as. One whose values are all missing has none."""
    return found and (found | carrier) & ~(PRINTED_BYTES if carrier & BYTES else 0)


def joined(known: int, found: int) -> int:
    """What a column has held after more training. Text that was converted to the column's type leaves no mark."""
    return known if known and not known & TEXT else known | found


@functools.cache
def conflict(known: int, found: int) -> str | None:
    """Why values of the kinds `found` may get other keys than in training, when the column held `known`, or None."""
    values = found & ~TEXT
    if not known or not values:
        return None
    if values & FLOAT32 & ~known:
        return "it holds float32 fractions, which have lost digits that they had in training. Pass float64 or text"
    if (known & BYTES and values & PRINTED_BYTES & ~known) or (known & PRINTED_BYTES and values & BYTES & ~known):
        return "one source holds bytes, and the other has them printed, as b'...'. Decode them in both"
    if known & TEXT and found & TEXT:
        return None
    if known & TEXT and values & NUMBER and known & CODE:
        return (
            "it holds numbers, and in training it held text whose spelling counts, such as '007' or '1.10'. "
            "Pass it as text: pandas reads it so with dtype=str"
        )
    allowed = known | (NUMBER if known & WORDS and known & TEXT else 0)
    if not values & ~allowed:
        return None
    now = "text" if values & ~allowed & (WORDS | CODE) else names(values & ~allowed)[0]
    return f"it holds {now}, and in training it held {names(known)[0]}. Convert it to what it was"
