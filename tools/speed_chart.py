"""Draws docs/speed.svg from docs/speed.json, which `python -m benchmarks.peers --json` writes."""

import json
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parent.parent / "docs"
MARKERS = {
    "MXNet": "s", "PyTorch as shipped": "P", "PyTorch tuned": ">", "PyTorch": "^", "torch.compile": "<",
    "FBGEMM": "D", "JAX": "v", "by hand": "x", "graphc": "o",
}  # fmt: skip


def main() -> None:
    times = json.loads((DOCS / "speed.json").read_text())["ms"]
    plt.rcParams["svg.hashsalt"] = "graphc"
    figure, axes = plt.subplots(figsize=(8, 1.5 + 0.3 * len(times)), layout="constrained")
    for system, marker in MARKERS.items():
        rows = {k: row[system] for k, row in enumerate(times.values()) if system in row}
        if not rows:
            continue
        axes.plot(list(rows.values()), list(rows), marker, label=system, markersize=9 if system == "graphc" else 6)
    axes.set(xscale="log", xlabel="ms for one training step (less is better)")
    axes.set_yticks(range(len(times)), list(times))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=5, frameon=False)
    figure.savefig(DOCS / "speed.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
