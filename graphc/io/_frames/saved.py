"""What a model keeps of the `FrameIter` that trained it, so that it can read a raw file or frame by itself."""

from __future__ import annotations

import dataclasses
import json
from typing import Any

from graphc.io._frames import hashing
from graphc.io._frames.columns import Categories, Description, Keys, Numbers
from graphc.io._frames.delimited import TextOptions, text_options
from graphc.io._frames.iterator import FrameIter
from graphc.io._prefetching import PrefetchingIter
from graphc.runtime.errors import FormatError, GraphcError

_VERSION = 1
_KINDS: dict[str, Any] = {"Keys": Keys, "Numbers": Numbers, "Categories": Categories}


@dataclasses.dataclass(frozen=True)
class SavedColumns:
    columns: dict[str, Description]
    options: TextOptions

    @staticmethod
    def of(batches: Any) -> SavedColumns | None:
        source = batches._source if isinstance(batches, PrefetchingIter) else batches
        return SavedColumns(dict(source.columns), source._options) if isinstance(source, FrameIter) else None

    def iterator(self, source: Any, names: Any, batch_size: int) -> FrameIter:
        """Batches of the inputs that are among `names`."""
        columns = {name: its for name, its in self.columns.items() if name in names} or self.columns
        return FrameIter(source, columns, None, batch_size, **dataclasses.asdict(self.options))

    def to_json(self) -> dict[str, Any]:
        inputs = [
            {"name": name, "kind": kind, "arguments": its._arguments()}
            for name, its in self.columns.items()
            for kind, cls in _KINDS.items()
            if isinstance(its, cls)
        ]
        options = dataclasses.asdict(self.options)
        return {"version": _VERSION, "hash_version": hashing.VERSION, "inputs": inputs, "text": options}

    @staticmethod
    def from_json(saved: Any) -> SavedColumns:
        try:
            if (versions := (saved["version"], saved["hash_version"])) == (_VERSION, hashing.VERSION):
                json.dumps(saved, ensure_ascii=False).encode()  # JSON can spell half a character, and Arrow cannot
                columns = {its["name"]: _KINDS[its["kind"]](**its["arguments"]) for its in saved["inputs"]}
                return SavedColumns(columns, text_options(**saved["text"]))
        except (KeyError, TypeError, UnicodeError, GraphcError) as error:
            raise FormatError(f"its description of the columns is damaged: {error!r:.200}") from None
        raise FormatError("its columns have format version {} and hash version {}: upgrade graphc".format(*versions))
