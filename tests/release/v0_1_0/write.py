"""Writes the files that pin 0.1.0. Those in `files/` are from commit 38b5eb0, and are never written again.

From the repository's root, with mpiexec on the path, and in RELEASE a checkout of the release less its `tests`:

    PYTHONPATH=RELEASE:. python tests/release/v0_1_0/write.py NEW_FOLDER
"""

import contextlib
import dataclasses
import json
import pickle
import subprocess
import sys
from pathlib import Path

import graphc
from graphc import nd, sym
from tests.release import writing
from tests.release.v0_1_0 import samples


def write_arrays():
    nd.save("dict.arrays", samples.arrays())
    nd.save("list.arrays", list(samples.arrays().values()))
    for stype in samples.STYPES:
        nd.save(f"{stype}.arrays", samples.arrays()[f"{stype} float32"])
    return {"arrays": samples.arrays()}


def write_graphs():
    samples.varied_symbol().save("symbol.json")
    writing.write_documents(samples)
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


def main(folder):
    folder.mkdir()
    with contextlib.chdir(folder):
        results = write_arrays() | write_graphs() | write_checkpoints() | writing.write_pickles(samples)
        writing.write_json("names.json", writing.public_names(samples))
    job = ["mpiexec", "-n", "2", sys.executable, __file__, folder, "on ranks"]
    results |= json.loads(subprocess.run(job, stdout=subprocess.PIPE, check=True).stdout)
    results["saved ranks"] = graphc.model.load_params(folder / "checkpoints/ranks", 1)
    results["resumed ranks"] = samples.resumed(folder / "checkpoints/ranks", "adam")
    writing.write_json(folder / "results.json", results)


if __name__ == "__main__":
    if sys.argv[2:]:
        with contextlib.chdir(sys.argv[1]):
            write_on_two_ranks()
    else:
        main(Path(sys.argv[1]))
