"""Recurrent layers and convolutions beside PyTorch's, and how the time to compile a loop depends on its length.

Both libraries train the same PyTorch module by plain SGD, graphc through `compile_step`, which checks that the
gradients agree. A trained bias is added to the input, so the backward pass goes through the first layer too. Each
measurement has a process of its own.
"""

from __future__ import annotations

import argparse
import ctypes
import gc
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.timing import environment, fastest, table
from graphc import gluon, sym
from graphc.runtime.process import settings
from graphc.torch import compile_step

WIDTH, STEPS, MEAN_LENGTH, FIELDS = 64, 50, 12, 26
# Without these, PyTorch spends much of a step on the page faults of memory that malloc has just given back.
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 34)}


class Layers(nn.Module):
    """`shape` is that of the input."""

    def __init__(self, shape: tuple[int, ...], layers: list[nn.Module]) -> None:
        super().__init__()
        self.shape, self.layers, self.bias = shape, nn.ModuleList(layers), nn.Parameter(torch.zeros(shape[-1]))


class Recurrent(Layers):
    def __init__(self, kind: type[nn.Module]) -> None:
        super().__init__((256, STEPS, WIDTH), [kind(WIDTH, WIDTH, batch_first=True)])

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        return self.layers[0](x)[0]


class Packed(Recurrent):
    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        return self.layers[0](nn.utils.rnn.pack_padded_sequence(x, lengths, True, enforce_sorted=False))[0].data


class Caser(Layers):
    """Four filters down the whole history, and eight of every height across its width."""

    def __init__(self) -> None:
        across = [nn.Conv2d(1, 8, (height, WIDTH)) for height in range(1, STEPS + 1)]
        super().__init__((256, STEPS, WIDTH), [nn.Conv2d(1, 4, (STEPS, 1)), *across])

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        down, *across = (layer(x[:, None]) for layer in self.layers)
        pooled = [F.max_pool1d(y.squeeze(3).relu(), y.size(2)).squeeze(2) for y in across]
        return torch.cat([down.flatten(1), *pooled], dim=1)


class NextItNet(Layers):
    """The causal, dilated convolutions of two of its blocks."""

    def __init__(self) -> None:
        super().__init__((256, STEPS, WIDTH), [nn.Conv1d(WIDTH, WIDTH, 3, dilation=n) for n in (1, 2, 4, 8)])

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        x = x.transpose(1, 2)
        for layer in self.layers:
            x = layer(F.pad(x, (2 * layer.dilation[0], 0))).relu()
        return x


class XDeepFM(Layers):
    """Its compressed interactions: convolutions of size 1 over the products of all pairs of fields."""

    def __init__(self) -> None:
        super().__init__((1024, FIELDS, 16), [nn.Conv1d(FIELDS * maps, 16, 1) for maps in (FIELDS, 16)])

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        maps, totals = x, []
        for layer in self.layers:
            maps = layer((x[:, :, None] * maps[:, None]).flatten(1, 2)).relu()
            totals.append(maps.sum(2))
        return torch.cat(totals, dim=1)


RECURRENT = {
    f"{kind.__name__}, {words}": partial(model, kind)
    for model, words in ((Recurrent, "full histories"), (Packed, f"mean length {MEAN_LENGTH}, packed"))
    for kind in (nn.GRU, nn.LSTM)
}
CONVOLUTIONS = {"Caser": Caser, "NextItNet": NextItNet, "xDeepFM": XDeepFM}


def loss_fn(model: Layers, x: Tensor, lengths: Tensor) -> Tensor:
    return model(x + model.bias, lengths).square().mean()


def eager_step(model: Layers, optimizer: torch.optim.Optimizer, *batch: Tensor) -> None:
    loss_fn(model, *batch).backward()
    optimizer.step()
    optimizer.zero_grad()


def prepared(name: str, library: str) -> partial[Any]:
    """A step that has been taken twice."""
    torch.manual_seed(0)
    torch.set_num_threads(settings.threads())
    model = (RECURRENT | CONVOLUTIONS)[name]()
    lengths = np.random.default_rng(0).geometric(1 / MEAN_LENGTH, model.shape[0]).clip(max=STEPS)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    step = compile_step(model, loss_fn, optimizer) if library == "graphc" else partial(eager_step, model, optimizer)
    ready = partial(step, torch.randn(model.shape), torch.from_numpy(lengths))
    ready(), ready()
    return ready


def step_seconds(name: str, rounds: int) -> list[float]:
    return fastest(prepared(name, "torch"), prepared(name, "graphc"), rounds=rounds, seconds=0.5)


def _status(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def _give_back_free_memory() -> None:
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)


def peak_bytes(name: str, library: str) -> int:
    """The peak during steps, above the process without the step. So it counts what graphc keeps between steps."""
    step = prepared(name, library)
    _give_back_free_memory()
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again
    for _ in range(3):
        step()
    peak, _batch = _status("VmHWM"), step.args
    del step
    _give_back_free_memory()
    return peak - _status("VmRSS")


def compile_seconds(length: int) -> float:
    """From binding a GRU to the end of its first step, less a later step's time. The cache holds only the driver."""
    x = np.ones((32, length, WIDTH), "float32")
    (sym.var("x") * sym.var("w", shape=(1,))).simple_bind(optimizer="sgd", x=(2,)).step(x=x[0, 0, :2])
    loss = (gluon.rnn.GRU(WIDTH, layout="NTC")(sym.var("x")) ** 2).mean()
    start = time.perf_counter()
    exe = loss.simple_bind(optimizer="sgd", x=x.shape)
    exe.step(x=x)
    first = time.perf_counter() - start
    return first - fastest(partial(exe.step, x=x), rounds=3)[0]


def apart(measure: Callable[..., Any], *arguments: object, **variables: str) -> Any:
    code = f"from benchmarks import sequences; print(sequences.{measure.__name__}(*{arguments!r}))"
    root, env = Path(__file__).parents[1], environment(**variables)
    return json.loads(subprocess.check_output([sys.executable, "-c", code], cwd=root, env=env))


def _times(name: str, rounds: int) -> list[str]:
    theirs, ours = apart(step_seconds, name, rounds, **KEEP_MEMORY)
    return [name, f"{theirs * 1e3:.1f}", f"{ours * 1e3:.1f}", f"{theirs / ours:.2f}"]


def _memory(name: str) -> list[str]:
    return [f"{apart(peak_bytes, name, library) / 1e6:.0f}" for library in ("torch", "graphc")]


def _first_steps(rounds: int) -> list[str]:
    samples: dict[int, list[float]] = {10: [], 1000: []}
    for _ in range(rounds):
        for length, times in samples.items():
            with tempfile.TemporaryDirectory() as empty:
                times.append(apart(compile_seconds, length, GRAPHC_CACHE_DIR=empty))
    short, long = map(statistics.median, samples.values())
    return [f"{short:.2f}", f"{long:.2f}", f"{long / short:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sequences", description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=5, help="each figure of time is the median of so many")
    rounds, times = parser.parse_args().rounds, ["PyTorch, ms", "graphc, ms", "PyTorch / graphc"]
    table(["Layer", *times], [_times(name, rounds) for name in RECURRENT])
    header = ["Convolutions of", *times, "PyTorch, peak MB", "graphc, peak MB"]
    table(header, [[*_times(name, rounds), *_memory(name)] for name in CONVOLUTIONS])
    table(["Compiling at length 10, s", "At length 1,000, s", "Ratio"], [_first_steps(rounds)])


if __name__ == "__main__":
    main()
