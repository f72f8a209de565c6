"""Writes the files that pin a release. Those in `files/` are from commit 38b5eb0, and are never written again.

From the repository's root, with the release checked out in RELEASE and mpiexec on the path:

    PYTHONPATH=RELEASE:. python tests/release/write.py NEW_FOLDER
"""

import contextlib
import dataclasses
import inspect
import json
import pickle
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import graphc
from graphc import nd, sym
from tests.release import surface

# Symbols and errors keep the path of the line that made them, so the samples run under a relative one.
samples = SimpleNamespace(**runpy.run_path("tests/release/samples.py"))


def write_json(path, entries):
    """One entry on each line."""
    lines = [f"{json.dumps(key)}: {json.dumps(samples.plain(value))}" for key, value in entries.items()]
    Path(path).write_text("{\n" + ",\n".join(lines) + "\n}\n")


def write_arrays():
    nd.save("dict.arrays", samples.arrays())
    nd.save("list.arrays", list(samples.arrays().values()))
    for stype in samples.STYPES:
        nd.save(f"{stype}.arrays", samples.arrays()[f"{stype} float32"])
    return {"arrays": samples.arrays()}


def write_graphs():
    samples.varied_symbol().save("symbol.json")
    for name, document in samples.documents().items():
        Path(f"{name}.json").write_text(document.to_json())
    return {"symbol": samples.evaluated(sym.load("symbol.json"))}


def write_checkpoints():
    Path("checkpoints").mkdir()
    results = {}
    for name in samples.OPTIMIZERS:
        module = samples.trained(name)
        module.save_checkpoint(f"checkpoints/{name}", 1, save_optimizer_states=True)
        if name == "adam":
            module.save_params("checkpoints/separate.params")
            module.save_optimizer_states("checkpoints/separate.states")
            graphc.model.save_checkpoint("checkpoints/plain", 1, module.symbol, *module.get_params())
        results[f"saved {name}"] = samples.plain(module.get_params())
        results[f"resumed {name}"] = samples.plain(samples.fit(module, name, 1).get_params())  # it never stopped
    return results


def write_on_two_ranks():
    from mpi4py import MPI

    comm = MPI.COMM_WORLD
    module = samples.trained("adam", comm)
    module.save_checkpoint("checkpoints/ranks", 1, save_optimizer_states=True)
    explanation = module.executor.explain()
    by_rank = comm.gather(samples.plain(samples.fit(module, "adam", 1, comm).get_params()))
    if comm.rank == 0:
        Path("sharded.json").write_text(json.dumps(json.loads(explanation.to_json())["sharding"], indent=1))
        Path("pickles/ShardRecord.pickle").write_bytes(pickle.dumps(explanation.sharding[0]))
        print(json.dumps({"resumed on two ranks": by_rank, "ShardRecord": dataclasses.asdict(explanation.sharding[0])}))


def write_pickles():
    Path("pickles").mkdir()
    Path("rows.libsvm").write_text("1 0:1 3:2\n0 1:3\n1 2:4\n")
    results = {}
    for name, sample in samples.PICKLES.items():
        thing = sample.make()
        Path(f"pickles/{name}.pickle").write_bytes(pickle.dumps(thing))
        results[name] = samples.plain(sample.use(thing))
    # A function or a class is pickled as the place where it is defined.
    things = surface.exported(surface.module_names())
    first_paths = {x: path for path, x in reversed(things.items()) if inspect.isclass(x) or inspect.isfunction(x)}
    Path("pickles/references.pickle").write_bytes(pickle.dumps({path: x for x, path in first_paths.items()}))
    return results


def write_names():
    modules = surface.module_names()
    write_json("names.json", {"modules": modules} | surface.surface(modules, samples.instances()))


def main(folder):
    folder.mkdir()
    with contextlib.chdir(folder):
        results = write_arrays() | write_graphs() | write_checkpoints() | write_pickles()
        write_names()
    job = ["mpiexec", "-n", "2", sys.executable, __file__, folder, "on ranks"]
    results |= json.loads(subprocess.run(job, stdout=subprocess.PIPE, check=True).stdout)
    results["saved ranks"] = graphc.model.load_params(folder / "checkpoints/ranks", 1)
    results["resumed ranks"] = samples.resumed(folder / "checkpoints/ranks", "adam")
    write_json(folder / "results.json", results)


if __name__ == "__main__":
    if sys.argv[2:]:
        with contextlib.chdir(sys.argv[1]):
            write_on_two_ranks()
    else:
        main(Path(sys.argv[1]))
