"""A keyed array in a file is several dense ones, and a note that says so."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from graphc.runtime.errors import FormatError
from graphc.runtime.keyed.index import Roster
from graphc.runtime.keyed.store import KeyedStore
from graphc.runtime.memory.store import Store
from graphc.runtime.routines.keys import CANDIDATES, SLOTS, TOP

KEY = "keyed"
IDENTITY = "identity"  # the note that tells one saving from every other
_VERSION = 1
PARTS = ("rows", "slots", "keys", "stamps", "candidates")


def part_name(name: str, part: str) -> str:
    return f"{name}<{part}>"


def flattened(
    stores: Mapping[str, Store], notes: Mapping[str, Any], since: Mapping[str, int] = {}
) -> tuple[dict[str, Store], dict[str, Any]]:
    """Of a table in `since`, only what changed after that step, and the bitmap that shows which rows were evicted."""
    plain, tables = dict[str, Store](), {}
    for name, store in stores.items():
        if isinstance(store, KeyedStore):
            roster, rows = store.snapshot(since.get(name, 0))
            top = store.index.words[TOP]
            candidates = roster.candidates[: 0 if store.is_companion else None]
            parts = dict(zip(PARTS, (rows, roster.slots, roster.keys, roster.stamps, candidates), strict=True))
            parts |= {"held": store.index.marks()} if name in since else {}
            plain |= {part_name(name, p): _dense(x) for p, x in parts.items()}
            tables[name] = {"version": _VERSION, "clock": roster.clock, "seed": roster.seed, "top": top}
        else:
            plain[name] = store
    return plain, {**notes, KEY: tables} if tables else dict(notes)


def _dense(values: np.ndarray) -> Store:
    return Store("dense", values.shape, [np.ascontiguousarray(values)])


def note_saved(stores: Mapping[str, Store], notes: Mapping[str, Any]) -> None:
    """Let the keyed tables know that they equal those of the file with these notes."""
    for store in stores.values():
        if isinstance(store, KeyedStore) and isinstance(identity := notes.get(IDENTITY), str):
            store.saved_in.add(identity)


def merge(name: str, earlier: Mapping[str, Store], stores: dict[str, Store]) -> None:
    """Complete the parts of a table's changes, in `stores`, with what still holds of its earlier parts."""
    try:
        old, new = ({p: group[part_name(name, p)].buffers[0] for p in PARTS} for group in (earlier, stores))
        held = np.unpackbits(stores.pop(part_name(name, "held")).buffers[0], bitorder="little").astype(bool)
        held[new["slots"]] = False
        kept = np.flatnonzero(old["slots"] < len(held))
        kept = kept[held[old["slots"][kept]]]
        at = old["slots"][kept].searchsorted(new["slots"])
        merged = {p: np.insert(old[p] if len(kept) == len(old[p]) else old[p][kept], at, new[p], 0) for p in PARTS[:4]}
        waiting = old["candidates"][~np.isin(old["candidates"][:, 0], new["candidates"][:, 0])]
        merged["candidates"] = np.concatenate([waiting, new["candidates"]])
    except (KeyError, IndexError, TypeError, ValueError):
        raise FormatError(f"its changes to {name!r} do not fit the earlier checkpoint") from None
    stores |= {part_name(name, p): _dense(x) for p, x in merged.items()}


def gathered(stores: Mapping[str, Store], notes: Mapping[str, Any]) -> tuple[dict[str, Store], dict[str, Any]]:
    """The inverse of `flattened`."""
    rest, others = dict(notes), dict(stores)
    if not isinstance(tables := rest.pop(KEY, {}), dict):
        raise FormatError("its list of keyed tables is not valid")
    made = {part_name(name, "rows"): (name, table(name, facts, others)) for name, facts in tables.items()}
    note_saved(dict(made.values()), notes)
    return dict(made.get(key, (key, stores[key])) for key in stores if key in made or key in others), rest


def table(name: str, facts: Any, stores: dict[str, Store]) -> KeyedStore:
    if not isinstance(facts, dict) or facts.get("version") != _VERSION:
        raise FormatError(f"{name!r} is not a keyed table of format version {_VERSION}")
    parts = [stores.pop(part_name(name, part), None) for part in PARTS]
    arrays = [part.buffers[0] for part in parts if part is not None and part.layout == "dense"]
    if len(arrays) == len(PARTS):
        rows, slots, keys, stamps, candidates = arrays
        roster = Roster(slots, keys, stamps, candidates, facts.get("clock", -1), facts.get("seed", -1))
        if _is_valid(roster, rows, facts.get("top", SLOTS)):
            made = KeyedStore.of(roster, rows)
            if np.array_equal(made.index.find(keys), slots):  # no key comes twice
                return made
    raise FormatError(f"the parts of its keyed table {name!r} do not fit together")


def _is_valid(roster: Roster, rows: np.ndarray, top: Any) -> bool:
    """Compiled code trusts the slots, so all that a file says of them is checked.

    A table's time and memory go with its highest slot, so a damaged one could cost gigabytes. All are below `top`.
    """
    slots, keys, stamps, candidates, clock, seed = roster
    return bool(
        all(type(n) is int and 0 <= n < most for n, most in ((clock, 2**46), (seed, 2**63), (top, SLOTS + 1)))
        and rows.ndim == 2
        and (rows.dtype.kind == "f" or rows.dtype == np.int8)  # the bytes of a quantized table
        and rows.shape[1] > 0
        and slots.shape == keys.shape == stamps.shape == rows.shape[:1]
        and candidates.shape[1:] == (3,)
        and all(x.dtype == np.int64 for x in (slots, keys, stamps, candidates))
        and ((slots > 0) & (slots < top) & (stamps > 0) & (stamps <= 2 * clock + 1)).all()
        and (np.diff(slots) > 0).all()
        and ((candidates[:, 0] >= 0) & (candidates[:, 0] < CANDIDATES)).all()
    )
