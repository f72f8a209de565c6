"""An explanation as one HTML page. All of its text is escaped here, and its script only shows and hides it."""

from __future__ import annotations

import bisect
import html
import operator
import os
from collections import defaultdict
from collections.abc import Sequence
from importlib import resources
from string import Template
from typing import TYPE_CHECKING

from graphc._explain.chains import Link
from graphc._explain.picture import Picture
from graphc._explain.records import NodeRecord, NoteRecord
from graphc._explain.tables import escaped, shape_of, size_of, summary, tables
from graphc._running.report import FallbackRecord, TableScanRecord, readable

if TYPE_CHECKING:
    from graphc._explain.explanation import Explanation


def _cited(location: str, source: str) -> str:
    return f'<div class="place">{escaped(location)}</div>' + f"<code>{escaped(source)}</code>" * bool(source)


def _card(kind: str, node: int | None, title: str, body: str, remedy: str) -> str:
    link = "" if node is None else f' data-go="{node}" tabindex="0"'
    return f'<div class="card {kind}"{link}><b>{escaped(title)}</b>{body}<p><b>Try:</b> {escaped(remedy)}.</p></div>'


def _fallback(record: FallbackRecord, node: int | None) -> str:
    body = f"<p>It {escaped(record._effect())}.</p><p><b>Why:</b> {escaped(record.reason)}.</p>"
    title = f"! {readable(record.nbytes)}: {record.node} ({record.op}, {record.phase})"
    return _card("fallback", node, title, _cited(record.location, record.source) + body, record.remedy)


def _scan(record: TableScanRecord, node: int | None) -> str:
    body = (
        f"<p>It scans {escaped(record.table)}, of length {record.height}, in each call.</p>"
        f"<p><b>Why:</b> {escaped(record.reason)}.</p>"
    )
    title = f"! {readable(record.nbytes)}: {record.node} ({record.op}, {record.phase})"
    return _card("scan", node, title, _cited(record.location, record.source) + body, record.remedy)


def _note(note: NoteRecord, node: int | None) -> str:
    body = f"{_cited(note.location, note.source)}<p>{escaped(note.reason)}.</p>"
    return _card("note", node, f"? {readable(note.nbytes)}: {note.value} could be sparse", body, note.remedy)


def _link(link: Link) -> str:
    place = f'<span class="place">{escaped(os.path.basename(str(link.origin.location)))}</span>'
    return f'<li title="{escaped(link.place)}">{escaped(link.sentence)}. {place}</li>'


def _placed(found: Explanation, index: int) -> str:
    """A kernel, and those that run beside it. They are its neighbours in the list."""
    wave, key = found.kernels[index].wave, operator.attrgetter("wave")
    first, end = bisect.bisect_left(found.kernels, wave, key=key), bisect.bisect_right(found.kernels, wave, key=key)
    return f"#{index}" + f" (#{first} to #{end - 1} run side by side)" * (end - first > 1)


def _details(found: Explanation, k: int, node: NodeRecord, kernels: Sequence[int]) -> str:
    parts = [f"<h2>{escaped(node.name)} <small>{escaped(node.op)}</small></h2>", _cited(node.location, node.source)]
    parts += [_fallback(found.fallbacks[j], None) for j in node.fallbacks]
    parts += [_scan(found.table_scans[j], None) for j in node.table_scans]
    parts += [_note(note, None) for note in found.notes if note.node == node.name]
    for value in map(found.values.__getitem__, node.values):
        parts.append(
            f'<div class="card {value.stype}"><b>{escaped(value.name)}</b>'
            f"<p>{value.stype}, {shape_of(value)} {value.dtype}, {size_of(value)}</p>"
            f"<ul>{''.join(map(_link, found._chain(value.name)))}</ul></div>"
        )
    if node.inputs:
        links = (f'<button data-go="{j}">{escaped(found.nodes[j].name)}</button>' for j in dict.fromkeys(node.inputs))
        parts.append(f"<p>Inputs: {' '.join(links)}</p>")
    if kernels:
        parts.append(f"<p>Runs in kernel {', '.join(_placed(found, index) for index in sorted(kernels))}.</p>")
    return f'<section id="node-{k}" data-name="{escaped(node.name)}" hidden>{"".join(parts)}</section>'


def _overview(found: Explanation) -> str:
    owners = {j: k for k, node in enumerate(found.nodes) for j in node.fallbacks}
    positions = {node.name: k for k, node in enumerate(found.nodes)}
    cards = [_fallback(record, owners.get(j)) for j, record in enumerate(found.fallbacks)]
    if found.table_scans:
        owners = {j: k for k, node in enumerate(found.nodes) for j in node.table_scans}
        cards.append("<h2>Table scans, the costliest first</h2>")
        cards += [_scan(record, owners.get(j)) for j, record in enumerate(found.table_scans)]
    cards += [_note(note, positions.get(note.node)) for note in found.notes]
    title = "Fallbacks, the costliest first" if found.fallbacks else "No fallbacks"
    return f"<h2>{title}</h2>{''.join(cards)}<p>Click a node for its values, its source line and its kernels.</p>"


def render(found: Explanation, picture: Picture) -> str:
    kernels = defaultdict(set)
    for kernel in found.kernels:
        for name in kernel.nodes:
            kernels[name].add(kernel.index)
    details = [
        _details(
            found, k, node, [*kernels[node.name] | kernels[f"grad({node.name})"] | kernels[f"update({node.name})"]]
        )
        for k, node in enumerate(found.nodes)
    ]
    views = dict.fromkeys(map(tuple, (picture.repeats(), picture.singles())))
    sections = [f"<section><h2>{table.title}</h2>{table.html()}</section>" for table in tables(found)]
    if code := "".join(
        f"<details><summary>Kernel {k.index}</summary><pre>{html.escape(k.code)}</pre></details>"
        for k in found.kernels
        if k.code
    ):
        sections.append(f"<section><h2>Generated code</h2>{code}</section>")
    files = resources.files(__package__)
    return Template(files.joinpath("page.html").read_text("utf-8")).substitute(
        style=files.joinpath("page.css").read_text("utf-8"),
        script=files.joinpath("page.js").read_text("utf-8"),
        summary=summary(found),
        pictures="".join(f'<div class="view"{" hidden" * k}>{picture.svg(view)}</div>' for k, view in enumerate(views)),
        overview=_overview(found),
        details="\n".join(details),
        tables="\n".join(sections),
    )
