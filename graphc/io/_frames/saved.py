"""How a table becomes a model's inputs. A model keeps the columns that trained it, and later iterators follow them."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping, Sequence
from typing import Any

from graphc.io._frames import hashing, kinds
from graphc.io._frames.cells import holds_lists
from graphc.io._frames.columns import Categories, Keys, Numbers
from graphc.io._frames.delimited import TextOptions, text_options
from graphc.io._frames.description import Description
from graphc.io._frames.tables import Table
from graphc.io._protocol import texts
from graphc.runtime.errors import FormatError, GraphcError, InvalidValueError

_VERSION = 2  # version 1 has no labels, and no more of a description than its arguments
_ADVICE = "Make the iterator from model.columns."
_CLASSES: dict[str, Any] = {"Keys": Keys, "Numbers": Numbers, "Categories": Categories}


@dataclasses.dataclass(frozen=True, eq=False)
class SavedColumns:
    columns: dict[str, Description]
    labels: dict[str, Description]
    options: TextOptions

    def __deepcopy__(self, memo: Any) -> SavedColumns:
        return self

    @property
    def descriptions(self) -> dict[str, Description]:
        return self.columns | self.labels

    def resolved(self, tables: Sequence[Table], model: SavedColumns | None) -> SavedColumns:
        """These columns for those tables, with the versions and the kinds of `model` where it has the same input."""
        groups = []
        for own, learnt in (
            (self.columns, model.columns if model else {}),
            (self.labels, model.labels if model else {}),
        ):
            past = _paired(own, learnt)
            groups.append({name: own[name]._resolved(tables, self.options.missing_values, past[name]) for name in own})
        return SavedColumns(groups[0], groups[1], self.options)

    def require_same_ids(self, other: SavedColumns) -> None:
        """Refuse columns that number their values in another way. It may read whole vocabularies."""
        for name, own in _paired(other.columns, self.columns).items():
            if _give_other_ids(given := other.columns[name], own):
                raise InvalidValueError(
                    f"the batch's {name!r} is made by {given!r:.200}, which gives a value another id than the model's "
                    f"{own!r:.200} does. {_ADVICE}"
                )

    def require_agreement(self, other: SavedColumns) -> None:
        """Refuse arrays that `other` has made, unless they hold the keys that these columns give."""
        for name, own in _paired(other.columns, self.columns).items():
            if not isinstance(own, Keys) or not isinstance(given := other.columns[name], Keys) or given is own:
                continue
            if own.version != given.version:
                versions = f"version {given.version} of the hash, and the model was trained with version {own.version}"
                raise InvalidValueError(f"the batch's keys of {given.columns!r} have {versions}. {_ADVICE}")
            held = own._remembered()
            for column, found in list((given._found or {}).items()):
                if not given._known[column] and (problem := kinds.conflict(held.get(column, 0), found)):
                    raise FormatError(f"column {column!r}: {problem}. {_ADVICE}")

    def to_json(self) -> dict[str, Any]:
        return {
            "version": _VERSION,
            "hash_version": max(column.version or 1 for column in self.descriptions.values()),
            "inputs": [_to_json(name, column) for name, column in self.columns.items()],
            "labels": [_to_json(name, column) for name, column in self.labels.items()],
            "text": dataclasses.asdict(self.options),
        }

    @staticmethod
    def from_json(saved: Any) -> SavedColumns:
        try:
            versions = saved["version"], saved["hash_version"]
            if versions[0] in (1, _VERSION) and versions[1] in (1, hashing.VERSION):
                json.dumps(saved, ensure_ascii=False).encode()  # JSON can spell half a character, and Arrow cannot
                options = text_options(**saved["text"])
                columns, labels = (
                    {entry["name"]: _from_json(entry, options) for entry in group}
                    for group in (saved["inputs"], saved.get("labels", ()))
                )
                return SavedColumns(columns, labels, options)
        except (AttributeError, KeyError, TypeError, UnicodeError, GraphcError) as error:
            raise FormatError(f"its description of the columns is damaged: {error!r:.200}") from None
        raise FormatError("its columns have format version {} and hash version {}: upgrade graphc".format(*versions))


class Encoder:
    """An iterator's columns. Its `DataDesc`s lead here, so that a model reaches it through any wrapper."""

    def __init__(self, given: SavedColumns, tables: Sequence[Table]) -> None:
        outline = Table()  # which keeps no frame alive
        types = [(name, kind) for table in tables for name, kind in table.types.items()]
        outline.types = dict(types) | {name: kind for name, kind in types if holds_lists(kind)}
        self._given, self._tables = given, [outline]
        self._alone = self.current = given.resolved(self._tables, None)

    def follow(self, model: SavedColumns | None) -> None:
        """Make the keys that a model with those columns was trained on, from the next epoch on."""
        if model is not self.current:
            self.current = self._alone if model in (None, self._alone) else self._given.resolved(self._tables, model)


def _paired(own: Mapping[str, Description], others: Mapping[str, Description]) -> dict[str, Description | None]:
    """The other description of each input. Where each side has one, the two need not be named alike."""
    return {name: next(iter(others.values())) if len(own) == len(others) == 1 else others.get(name) for name in own}


def _give_other_ids(a: Description, b: Description | None) -> bool:
    if isinstance(a, Keys) and isinstance(b, Keys):
        first, second = ([keys.namespace or name for name in keys._names] for keys in (a, b))
        return a.buckets != b.buckets or (first != second and len({*first, *second}) > 1)
    if isinstance(a, Categories) and isinstance(b, Categories):  # either may know further values
        return any(b.values.get(value, number) != number for value, number in a.values.items())
    return isinstance(a, Keys | Categories) and isinstance(b, Keys | Categories)


def _to_json(name: str, description: Description) -> dict[str, Any]:
    return {
        "name": name,
        "kind": next(kind for kind, cls in _CLASSES.items() if isinstance(description, cls)),
        "arguments": description._arguments(),
        "version": description.version,
        "lists": description._listed,
        "looked_up": description._is_looked_up,
        "missing_values": description._missing_values,
        "held": {column: kinds.names(held) for column, held in description._remembered().items()},
    }


def _from_json(saved: Any, options: TextOptions) -> Description:
    cls, version = _CLASSES[saved["kind"]], saved.get("version", 1)
    description = cls(**saved["arguments"], **({} if cls is Numbers else {"version": version}))
    if version not in (1, hashing.VERSION) or not isinstance(saved.get("lists"), bool | None):
        raise InvalidValueError(f"{saved['name']!r} has no valid version, or does not say whether it holds lists")
    description.version, description._listed = version, saved.get("lists")
    description._missing_values = tuple(texts("missing_values", saved.get("missing_values", options.missing_values)))
    description._is_looked_up = bool(saved.get("looked_up"))
    description._remember({column: kinds.named(names) for column, names in saved.get("held", {}).items()})
    return description
