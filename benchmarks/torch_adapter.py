"""What `graphc.torch` adds to a step, beside the same compiled program called directly."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import nn

from benchmarks.timing import fastest, restart_on_one_thread, table
from graphc.torch import compile_step

_FIELDS, _WIDTH, _EXAMPLES = 4, 4, 8  # little arithmetic, so that the difference is not lost in its noise


class _Model(nn.Module):
    def __init__(self, layers: int, rows: int) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(rows, _WIDTH) for _ in range(_FIELDS))
        self.layers = nn.ModuleList(nn.Linear(_WIDTH, _WIDTH) for _ in range(layers))

    def forward(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        hidden = torch.stack([rows(batch[f"field {k}"]) for k, rows in enumerate(self.tables)]).sum(0)
        for layer in self.layers:
            hidden = hidden + layer(hidden).tanh()
        return hidden.mean(1)


def _loss(model: nn.Module, batch: dict[str, torch.Tensor]) -> torch.Tensor:
    return nn.functional.binary_cross_entropy_with_logits(model(batch), batch["label"])


def _steps(model: nn.Module, rows: int) -> tuple[Callable[[], object], Callable[[], object]]:
    """The user's step, and the engine's part of it."""
    batch = {f"field {k}": torch.randint(rows, (_EXAMPLES,)) for k in range(_FIELDS)} | {"label": torch.rand(_EXAMPLES)}
    step = compile_step(model, _loss, torch.optim.Adam(model.parameters()))
    for _ in range(3):
        step(batch)
    capture = step._captures[0]
    feed = capture.feed(step._call((batch,), {}))
    return lambda: step(batch), lambda: capture.function.step(feed)


def main() -> None:
    torch.manual_seed(0)
    lines = []
    for layers, rows in ((1, 100), (1, 100_000), (10, 100), (50, 100)):
        model = _Model(layers, rows)
        whole, engine = (1e6 * seconds for seconds in fastest(*_steps(model, rows), rounds=25))
        count = len(list(model.parameters()))
        lines.append((count, f"{rows:,}", *(f"{x:.0f}" for x in (whole, engine, whole - engine, 100 + 2 * count))))
    table(["Parameters", "Rows of a table", "Step, µs", "Engine alone, µs", "Added, µs", "Target, µs"], lines)


if __name__ == "__main__":
    restart_on_one_thread()
    main()
