"""Runs the named benchmarks, or all of them, each in a process of its own."""

import argparse
import importlib.util
import subprocess
import sys

NAMES = [
    "steps",
    "layers",
    "sequences",
    "floors",
    "scaling",
    "spellings",
    "slow_spellings",
    "operations",
    "catching_up",
    "savings",
    "binding",
    "starting",
    "torch_adapter",
    "reading",
    "fitting",
    "frames",
    "keyed",
    "retrieval",
    "index",
    "serving",
    "exported_keys",
    "updating",
    "raw_requests",
    "distributed",
]

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
names = parser.parse_args().names
if unknown := [name for name in names if name not in NAMES]:
    parser.error(f"there is no benchmark {unknown[0]!r}; there are {', '.join(NAMES)}")
for name in names or NAMES:
    print(f"## {name}\n", flush=True)
    if name == "distributed" and not names and importlib.util.find_spec("mpi4py") is None:
        print("Skipped: it needs mpi4py and an MPI library.")
    elif name == "exported_keys" and not names and importlib.util.find_spec("onnxruntime") is None:
        print("Skipped: it needs onnx and onnxruntime.")
    elif name == "torch_adapter" and not names and importlib.util.find_spec("torch") is None:
        print("Skipped: it needs PyTorch.")
    elif name == "index" and not names and importlib.util.find_spec("faiss") is None:
        print("Skipped: it needs faiss-cpu.")
    elif name == "sequences" and not names and importlib.util.find_spec("torch") is None:
        print("Skipped: it needs PyTorch.")
    else:
        subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
