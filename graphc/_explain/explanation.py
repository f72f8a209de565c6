"""The object that `explain` returns."""

from __future__ import annotations

import html
import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass

from graphc._explain import dot, page, text
from graphc._explain.chains import Link
from graphc._explain.picture import Picture
from graphc._explain.records import KernelRecord, NodeRecord, NoteRecord, RewriteRecord, ShardRecord, ValueRecord
from graphc._running.report import VERSION, FallbackReport, TableScanRecord
from graphc.runtime.errors import InvalidValueError, suggestion


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """What the compiler decided for one binding. `memory` has the bytes of each kind of array, and `nbytes` the sum."""

    nodes: tuple[NodeRecord, ...]
    values: Mapping[str, ValueRecord]
    kernels: tuple[KernelRecord, ...]
    fallbacks: FallbackReport
    notes: tuple[NoteRecord, ...]
    rewrites: tuple[RewriteRecord, ...]
    memory: Mapping[str, int]
    sharding: tuple[ShardRecord, ...]
    _chain: Callable[[str], list[Link]]
    _unfused: str | None = None  # the name of an optimizer that overrides update()
    choices: tuple[str, ...] = ()

    @property
    def nbytes(self) -> int:
        """The bytes of all the arrays that the program holds, which is the sum of `memory`."""
        return sum(self.memory.values())

    @property
    def table_scans(self) -> tuple[TableScanRecord, ...]:
        """The work in a call that grows with a table's height, and is no fallback."""
        return self.fallbacks.table_scans

    def why(self, name: str) -> str:
        """Why a value has its storage type, back to the cause. A node's name stands for its output."""
        name = str(name)
        output = f"{name[:-1]}_output)" if name.startswith("grad(") else f"{name}_output"
        if name not in self.values and output not in self.values:
            raise InvalidValueError(f"the graph has no value named {name!r}.{suggestion(name, self.values)}")
        return "\n".join(map(str, self._chain(name if name in self.values else output)))

    def __str__(self) -> str:
        return text.render(self, text.plain)

    __repr__ = __str__

    def to_json(self) -> str:
        """The explanation as a JSON document, which carries its format's version."""
        document = {
            "version": VERSION,
            "nbytes": self.nbytes,
            "memory": dict(self.memory),
            "fallbacks": [asdict(record) for record in self.fallbacks],
            "table_scans": [asdict(record) for record in self.table_scans],
            "notes": [asdict(note) for note in self.notes],
            "nodes": [asdict(node) for node in self.nodes],
            "values": [asdict(value) | {"why": self.why(name)} for name, value in self.values.items()],
            "kernels": [asdict(kernel) for kernel in self.kernels],
            "rewrites": [asdict(rewrite) for rewrite in self.rewrites],
            "choices": list(self.choices),
        }
        if self.fallbacks.skipped_positions:
            document["skipped_positions"] = [asdict(record) for record in self.fallbacks.skipped_positions]
        if self._unfused:
            document["unfused"] = self._unfused
        if self.sharding:
            document["sharding"] = [asdict(shard) for shard in self.sharding]
        return json.dumps(document, indent=1)

    def _picture(self) -> Picture:
        return Picture(self.nodes, self.values, self.fallbacks, self.notes)

    def to_dot(self) -> str:
        """The graph in Graphviz's language."""
        return dot.render(self._picture())

    def to_svg(self) -> str:
        """The picture that the page shows, as a file of its own."""
        return self._picture().svg()

    def to_html(self) -> str:
        """One page that needs no network: the picture, each node's details, and the tables."""
        return page.render(self, self._picture())

    def _repr_html_(self) -> str:
        """In a frame, so that the page's style and script stay out of the notebook's."""
        style = "width:100%;height:720px;border:1px solid #ccc"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(self.to_html())}"></iframe>'
