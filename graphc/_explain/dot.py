"""An explanation's graph in Graphviz's dot language."""

from __future__ import annotations

from graphc._explain.picture import ALARM, LOOKS, Picture

_EDGES = {"default": "solid", "row_sparse": "dashed", "csr": "dotted"}


def _quoted(text: str) -> str:
    """Graphviz reads backslash sequences and HTML entities inside a quoted label."""
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")


def render(picture: Picture) -> str:
    boxes = [picture.box(members) for members in picture.singles()]
    lines = ["digraph graphc {", '  node [shape=box, style=filled, fontname="monospace", fontsize=11];']
    for k, box in enumerate(boxes):
        label, look = "\\n".join(_quoted(line.text) for line in box.lines), LOOKS[box.stype]
        border = f'color="{ALARM}", penwidth=3' if box.falls_back else f'color="{look.ink}"'
        lines.append(f'  n{k} [label="{label}", fillcolor="{look.fill}", {border}];')
    for k, node in enumerate(picture.nodes):
        for j in node.inputs:
            lines.append(f'  n{j} -> n{k} [style={_EDGES[boxes[j].stype]}, color="{LOOKS[boxes[j].stype].ink}"];')
    return "\n".join([*lines, "}"])
