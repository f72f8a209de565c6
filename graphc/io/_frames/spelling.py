"""The one text that stands for a value in version 2 of the hash, however a program wrote it, and the value's kind."""

from __future__ import annotations

import datetime
import decimal
import enum
import functools
import re
import unicodedata
from typing import Any

import numpy as np

from graphc.io._frames import kinds

# What pandas takes for a missing value, so that a file and the frame that it reads from the file agree.
MISSING_VALUES = (
    *("NA", "N/A", "n/a", "#N/A", "#N/A N/A", "#NA", "<NA>", "NULL", "null", "None"),
    *("NaN", "nan", "-NaN", "-nan", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"),
)
SPACES = "\t\n\v\f\r \xa0"
TRUTH_VALUES = {spelling: word for word in ("true", "false") for spelling in (word, word.title(), word.upper())}

_INTEGER = re.compile(r"(0|-?[1-9][0-9]*)(?:\.0)?")
_NUMBER = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE]([+-]?)[0-9]{1,3})?")
_CLOCK = r"(\d\d:\d\d:\d\d)(\.\d+)?"
_TIME_OF_DAY = re.compile(_CLOCK, re.ASCII)
_DURATION = re.compile(rf"(-?\d+ days)(?: \+?{_CLOCK})?", re.ASCII)
_TIME = re.compile(r"(\d{4}-\d\d-\d\d)(?:[ T](\d\d:\d\d(?::\d\d)?)(\.\d+)?(Z|[+-]\d\d(?::?\d\d){0,2})?)?", re.ASCII)


def spelt(value: Any) -> str | None:
    """A Python value as the text that an Arrow column of its type gives."""
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    if isinstance(value, float | np.floating):
        return None if np.isnan(value) else np.format_float_positional(value)
    if isinstance(value, decimal.Decimal):
        return format(value, "f")
    if isinstance(value, enum.Enum) and isinstance(value, str | int):
        return str(value.value)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, datetime.timedelta):
        return duration(value // datetime.timedelta(microseconds=1) * 1000 + getattr(value, "nanoseconds", 0))
    if isinstance(value, np.timedelta64):
        return duration(int(value.astype("m8[ns]").astype(np.int64)))
    return None if value is None else str(value)


def duration(nanoseconds: int) -> str:
    seconds, fraction = divmod(nanoseconds, 10**9)
    days, seconds = divmod(seconds, 86_400)
    return f"{days} days {seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}.{fraction:09}"


def canonical(text: str, known: int) -> tuple[str, int]:
    """The text to hash, and its kind. If `known` says that the column is one of numbers, their spelling is dropped."""
    text = (text if text.isascii() else unicodedata.normalize("NFC", text)).strip(SPACES)
    if not text:
        return text, 0
    if text[0] in "0123456789+-.":
        if integer := _INTEGER.fullmatch(text):
            return integer[1], kinds.NUMBER
        if number := _NUMBER.fullmatch(text):
            return _number(text, number[1], known)
        if time := _time(text):
            return time
    if text in TRUTH_VALUES:
        return TRUTH_VALUES[text], kinds.BOOLEAN
    if text in ("inf", "-inf") and kinds.are_numbers(known):
        return text, kinds.NUMBER
    return text, kinds.PRINTED_BYTES if text.startswith("b'") and text.endswith("'") else kinds.WORDS


@functools.lru_cache(64)
def missing_texts(missing_values: tuple[str, ...], known: int) -> frozenset[str]:
    return frozenset(["", *(canonical(value, known)[0] for value in missing_values)])


def _number(text: str, exponent_sign: str | None, known: int) -> tuple[str, int]:
    exact = decimal.Decimal(text)
    if exact != exact.to_integral_value():
        narrow = known & (kinds.FLOAT32 | kinds.TEXT) == kinds.FLOAT32
        with np.errstate(over="ignore"):
            # Python widens a float32 such as 0.1 to 0.10000000149011612.
            narrow |= len(exact.normalize().as_tuple().digits) > 12 and float(np.float32(text)) == float(text)
            shortest = np.format_float_positional(np.float32(text) if narrow else float(text), trim="-")
    elif exponent_sign is not None and exact.copy_abs() >= 2**53:  # an id that a float has rounded
        return text, kinds.CODE
    else:
        shortest = format(exact.to_integral_value(), "f") if exact else "0"
    # Only a program writes a negative exponent, and programs differ on when they do.
    if (
        text == shortest
        or ("." in shortest and text == repr(float(text)))
        or exponent_sign == "-"
        or kinds.are_numbers(known)
    ):
        return shortest, kinds.NUMBER
    return text, kinds.CODE


def _time(text: str) -> tuple[str, int] | None:
    if time := _TIME.fullmatch(text):
        day, clock, fraction, zone = time.groups("")
        try:
            moment = datetime.datetime.fromisoformat(f"{day}T{clock or '00:00'}{zone}")
            moment = moment.astimezone(datetime.UTC) if zone else moment
        except (ValueError, OverflowError):
            return None
        whole = moment.isoformat(" ")[:19] + _fraction(fraction)
        return (whole + "Z", kinds.ZONED_TIME) if zone else (whole.removesuffix(" 00:00:00"), kinds.TIME)
    if time := _DURATION.fullmatch(text):
        whole = f"{time[1]} {time[2] or '00:00:00'}{_fraction(time[3] or '')}"
        return whole.removesuffix(" 00:00:00"), kinds.DURATION
    if time := _TIME_OF_DAY.fullmatch(text):
        return time[1] + _fraction(time[2] or ""), kinds.TIME_OF_DAY
    return None


def _fraction(digits: str) -> str:
    return digits.rstrip("0").rstrip(".")
