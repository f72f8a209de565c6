"""Draws the user's graph as SVG. A storage type shows as a colour, a word, a symbol and a kind of line."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from graphc._explain.chains import spoken
from graphc._explain.layers import Arrangement, lay_out
from graphc._explain.records import NodeRecord, NoteRecord, ValueRecord
from graphc._explain.tables import escaped, shape_of
from graphc._explain.text import columns
from graphc._running.report import FallbackReport, printable, readable
from graphc.passes.model.assembly import grad_name

if TYPE_CHECKING:
    import networkx as nx


class Look(NamedTuple):
    fill: str
    ink: str
    dashes: str
    symbol: str  # a path in a square of side 10


LOOKS = {
    "default": Look("#eceef1", "#555d68", "none", "M0 0h10v10h-10z"),
    "row_sparse": Look("#d6e8fb", "#155a9e", "8 4", "M0 1h10v2.5h-10zM0 6.5h10v2.5h-10z"),
    "csr": Look("#d5f2df", "#14683a", "2 3", "M0 0h3v3h-3zM7 2h3v3h-3zM2.5 7h3v3h-3z"),
}
ALARM, CAUTION = "#c0182b", "#8a5a00"

_FEWEST_FOLDED = 4
_LONGEST_NAME = 30
_LINE, _LETTER, _BETWEEN, _MARGIN, _LEGEND = 18, 7.3, 40, 20, 30


class Line(NamedTuple):
    """One line of a box. `role` is "name", "op", "fallback", "note" or a storage type."""

    text: str
    role: str


class Box(NamedTuple):
    members: tuple[int, ...]
    lines: tuple[Line, ...]
    stype: str

    @property
    def width(self) -> float:
        return max(columns(line.text) * _LETTER + 16 * (line.role in LOOKS) for line in self.lines) + 16

    @property
    def height(self) -> float:
        return _LINE * len(self.lines) + 4

    @property
    def falls_back(self) -> bool:
        return any(line.role == "fallback" for line in self.lines)


def _short(name: str) -> str:
    name = printable(name)
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 11]}…{name[-10:]}"


@dataclass(frozen=True)
class Picture:
    nodes: Sequence[NodeRecord]
    values: Mapping[str, ValueRecord]
    fallbacks: FallbackReport
    notes: Sequence[NoteRecord]

    def singles(self) -> list[tuple[int, ...]]:
        return [(k,) for k in range(len(self.nodes))]

    def repeats(self) -> list[tuple[int, ...]]:
        """Nodes that one line made alike from like inputs, as in a loop over tables, are drawn as one stack."""
        kinds: dict[tuple, int] = {}
        kind_of: list[int] = []
        members = defaultdict(list)
        noted = {note.node for note in self.notes}
        for k, node in enumerate(self.nodes):
            types = tuple((v.stype, v.dtype, len(v.shape)) for v in map(self.values.__getitem__, node.values))
            inputs = tuple(kind_of[j] for j in node.inputs)
            key = node.op, node.location, types, inputs, len(node.fallbacks), len(node.table_scans), node.name in noted
            kind_of.append(kinds.setdefault(key, len(kinds)))
            members[kind_of[-1]].append(k)
        stacks = ([tuple(ks)] if len(ks) >= _FEWEST_FOLDED else [(k,) for k in ks] for ks in members.values())
        return sorted(itertools.chain(*stacks))

    def box(self, members: tuple[int, ...]) -> Box:
        nodes = [self.nodes[k] for k in members]
        first = nodes[0]
        lines = [Line(_short(first.name) + f" +{len(nodes) - 1} more" * (len(nodes) > 1), "name"), Line(first.op, "op")]
        values = [self.values[name] for node in nodes for name in node.outputs if name in self.values]
        stype = values[0].stype if values else "default"
        if values:
            # Of a stack's shapes, the dimensions that differ are starred.
            sides = (str(n[0]) if len(set(n)) == 1 else "*" for n in zip(*(v.shape for v in values), strict=False))
            shape = shape_of(values[0]) if len(values) == 1 else " x ".join(sides)
            lines.append(Line(f"{spoken(stype)} {shape.replace(' x ', '×')}".rstrip(), stype))
        grad = self.values.get(grad_name(first.outputs[0]))
        if grad is not None and (first.op == "Variable" or grad.stype != "default"):
            lines.append(Line(f"grad: {spoken(grad.stype)}", grad.stype))
        if records := [self.fallbacks[k] for node in nodes for k in node.fallbacks]:
            phases = {record.phase for record in records}
            phase = f"{phases.pop()} " if len(phases) == 1 and phases != {"forward"} else ""
            lines.append(Line(f"! {phase}fallback {readable(sum(record.nbytes for record in records))}", "fallback"))
        if scans := [self.fallbacks.table_scans[k] for node in nodes for k in node.table_scans]:
            lines.append(Line(f"! table scan {readable(sum(scan.nbytes for scan in scans))}", "note"))
        if any(note.node == first.name for note in self.notes):
            lines.append(Line("? grad could be sparse", "note"))
        return Box(members, tuple(lines), stype)

    def svg(self, groups: Sequence[tuple[int, ...]] | None = None) -> str:
        import networkx as nx  # noqa: PLC0415 - slow to import

        boxes = [self.box(members) for members in groups or self.repeats()]
        owner = {k: b for b, box in enumerate(boxes) for k in box.members}
        graph = nx.DiGraph()
        graph.add_nodes_from(range(len(boxes)))
        graph.add_edges_from((owner[j], owner[k]) for k, node in enumerate(self.nodes) for j in node.inputs)
        layout = lay_out(graph, {b: box.width for b, box in enumerate(boxes)})
        heights = [0.0] * (max(layout.layer.values()) + 1)
        for b, box in enumerate(boxes):
            heights[layout.layer[b]] = max(heights[layout.layer[b]], box.height)
        tops = list(itertools.accumulate((height + _BETWEEN for height in heights), initial=0.0))
        parts = [_edge(boxes, graph, layout, tops, source, target) for source, target in graph.edges]
        parts += [_box(box, layout.x[b], tops[layout.layer[b]], self.nodes) for b, box in enumerate(boxes)]
        width, height = max(layout.width, 460) + 2 * _MARGIN, tops[-1] - _BETWEEN + 2 * _MARGIN + _LEGEND
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height:.0f}" '
            f'viewBox="0 0 {width:.0f} {height:.0f}" font-size="12" '
            f'font-family="DejaVu Sans Mono,Menlo,Consolas,monospace"><rect width="100%" height="100%" fill="#fff"/>\n'
            f"{_legend(width / 2 - 230)}\n"
            f'<g transform="translate({(width - layout.width) / 2:.0f} {_MARGIN + _LEGEND})">\n'
            + "\n".join(parts)
            + "\n</g></svg>"
        )


def _symbol(stype: str, x: float, y: float) -> str:
    return f'<path transform="translate({x:.0f} {y:.0f})" d="{LOOKS[stype].symbol}" fill="{LOOKS[stype].ink}"/>'


def _stroke(stype: str) -> str:
    look, width = LOOKS[stype], 1.2 if stype == "default" else 2
    return f'fill="none" stroke="{look.ink}" stroke-width="{width}" stroke-dasharray="{look.dashes}"'


def _legend(x: float) -> str:
    parts = []
    for stype, look in LOOKS.items():
        parts.append(
            f'{_symbol(stype, x, 14)}<path d="M{x + 15:.0f} 19h30" {_stroke(stype)}/>'
            f'<text x="{x + 51:.0f}" y="23" fill="{look.ink}">{spoken(stype)}</text>'
        )
        x += 75 + _LETTER * len(spoken(stype))
    return (
        f'{"".join(parts)}<rect x="{x:.0f}" y="10" width="88" height="18" rx="3" fill="{ALARM}"/>'
        f'<text x="{x + 7:.0f}" y="23" fill="#fff" font-weight="bold">! fallback</text>'
    )


def _edge(
    boxes: Sequence[Box], graph: nx.DiGraph, layout: Arrangement, tops: list[float], source: int, target: int
) -> str:
    """Down the source's lane from where the edge before it left off, so that no stretch is drawn twice."""
    first, last = layout.layer[source], layout.layer[target]

    def exit_x(node: int) -> float:
        return layout.lanes.get((node, last - 1), layout.x[node])

    def passing(layer: int) -> float:
        return layout.lanes.get((source, layer), layout.x[source])

    ports = sorted(graph.pred[target], key=exit_x)
    end = layout.x[target] + ((ports.index(source) + 1) / (len(ports) + 1) - 0.5) * boxes[target].width
    earlier = [layout.layer[user] for user in graph[source] if (layout.layer[user], user) < (last, target)]
    start = max(earlier, default=first + 1) - 1
    y = tops[start + 1] - _BETWEEN if earlier else tops[first] + boxes[source].height
    path = f"M{passing(start):.0f} {y:.0f}"
    for layer in range(start, last):
        x, bottom = (end, tops[last] - 6) if layer == last - 1 else (passing(layer + 1), tops[layer + 1])
        top = tops[layer + 1] - _BETWEEN
        middle = (top + bottom) / 2
        path += f"V{top:.0f}C{passing(layer):.0f} {middle:.0f} {x:.0f} {middle:.0f} {x:.0f} {bottom:.0f}"
    stype = boxes[source].stype
    arrow = f'<path d="M{end - 4:.0f} {tops[last] - 7:.0f}h8l-4 7z" fill="{LOOKS[stype].ink}"/>'
    return f'<path d="{path}" {_stroke(stype)}/>{arrow}'


def _box(box: Box, centre: float, top: float, nodes: Sequence[NodeRecord]) -> str:
    look, first = LOOKS[box.stype], nodes[box.members[0]]
    frame = f'width="{box.width:.0f}" height="{box.height:.0f}" rx="{0 if first.inputs else 7}"'
    parts = [
        f'<rect x="{k}" y="{k}" {frame} fill="{look.fill}" stroke="{look.ink}"/>' for k in (6, 3) if box.members[1:]
    ]
    parts.append(f'<rect {frame} fill="{look.fill}"/>')
    for k, (text, role) in enumerate(box.lines):
        y, x, style = 2 + k * _LINE, 8, 'fill="#16191d" font-weight="bold"' if role == "name" else 'fill="#444b54"'
        band = {"fallback": ALARM, "note": "#ffe9a8"}.get(role, LOOKS[role].fill if role in LOOKS else None)
        if band not in (None, look.fill):
            parts.append(f'<rect x="2" y="{y}" width="{box.width - 4:.0f}" height="{_LINE}" rx="3" fill="{band}"/>')
        if role in LOOKS:
            parts.append(_symbol(role, 8, y + 4))
            x, style = 24, f'fill="{LOOKS[role].ink}"'
        elif band is not None:
            style = f'fill="{"#fff" if role == "fallback" else CAUTION}" font-weight="bold"'
        parts.append(f'<text x="{x}" y="{y + 13}" {style}>{escaped(text)}</text>')
    border = f'stroke="{ALARM}" stroke-width="3"' if box.falls_back else f'stroke="{look.ink}"'
    return (
        f'<g class="node{" fallback" * box.falls_back}" data-nodes="{" ".join(map(str, box.members))}" tabindex="0" '
        f'transform="translate({centre - box.width / 2:.0f} {top:.0f})">'
        f"<title>{escaped(f'{first.name}: {first.source}')}</title>"
        f'{"".join(parts)}<rect class="frame" {frame} fill="none" {border}/></g>'
    )
