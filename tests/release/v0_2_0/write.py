"""Writes the files that pin 0.2.0. Those in `files/` are from commit 3bbc94e, and are never written again.

From the repository's root, with mpiexec on the path, and in RELEASE a checkout of the release less its `tests`:

    PYTHONPATH=RELEASE:. python tests/release/v0_2_0/write.py NEW_FOLDER
"""

import contextlib
import dataclasses
import json
import pickle
import re
import subprocess
import sys
from pathlib import Path

import graphc
from graphc import nd, optimizer, sym
from tests.release import writing
from tests.release.writing import plain

samples = writing.load_samples("v0_2_0")


def write_graphs():
    samples.varied_symbol().save("symbol.json")
    writing.write_documents(samples)
    return {"symbol": samples.evaluated(sym.load("symbol.json"))}


def write_settings():
    results = {}
    for name in samples.SETTINGS:
        module = samples.trained_on_clicks(name)
        module.save_checkpoint(f"checkpoints/{name}", 1, save_optimizer_states=True)
        results[f"resumed {name}"] = plain(samples.fit_clicks(module, 1).get_params())  # it never stopped
    return results


def write_days(name, symbol, its_optimizer, other_days=()):
    """A whole checkpoint, and two of changes. `other_days` add rows that then stay as they are."""
    graphc.random.seed(0)
    module, results = graphc.mod.Module(symbol, ["keys"], ["click"]), {}
    samples.fit_day(module, 0, optimizer=its_optimizer)
    for day in other_days:
        samples.fit_day(module, day)
    for day in (1, 2, 3):
        module.save_checkpoint(f"checkpoints/{name}", day, save_optimizer_states=True, since=day - 1 or None)
        results[f"{name} {day}"] = samples.stored_rows(module)
        results[f"{name} {day} predicts"] = samples.predicted_for_keys(module)
        if (name, day) == ("keyed", 3):
            nd.save("keyed.arrays", module.get_params()[0])
            module.save_params("checkpoints/separate.params")
            module.save_optimizer_states("checkpoints/separate.states")
        samples.next_day(module, day)
    return results | {f"{name} 4": samples.stored_rows(module)}


def write_changes():
    tall_parts = {"dense": optimizer.SGD(learning_rate=0.5), "*": optimizer.AdaGrad(learning_rate=0.5, eps=1e-3)}
    results = write_days("keyed", samples.keyed_model(), optimizer.Adam(learning_rate=0.05, epsilon=1e-3))
    return results | write_days("tall", samples.tall_model(), tall_parts, other_days=(10, 20))


def write_on_two_ranks():
    from mpi4py import MPI

    comm = MPI.COMM_WORLD
    graphc.random.seed(0)
    module = graphc.mod.Module(samples.keyed_model(evicting=False), ["keys"], ["click"], comm=comm)
    samples.fit_day(module, 0, comm, optimizer=optimizer.Adam(learning_rate=0.05, epsilon=1e-3))
    module.save_checkpoint("checkpoints/ranks", 1, save_optimizer_states=True)
    record = module.executor.explain().sharding[0]
    by_rank = comm.gather(samples.stored_rows(samples.fit_day(module, 1, comm)))
    if comm.rank == 0:
        Path("pickles/ShardRecord.pickle").write_bytes(pickle.dumps(record))
        print(json.dumps({"resumed on two ranks": by_rank, "ShardRecord": dataclasses.asdict(record)}))


def write_columns(frame):
    Path("rows.txt").write_text(samples.TEXT, "latin-1")
    samples.one_key_model().save_checkpoint("checkpoints/key", 1)
    module = samples.trained_on_rows("rows.txt")
    module.save_checkpoint("checkpoints/columns", 1, save_optimizer_states=True)
    served = samples.loaded("checkpoints/columns", 1)  # It takes all rows as one batch, which decides their padding.
    return {
        "encoded file": samples.encoded("rows.txt", module.columns, **samples.TEXT_OPTIONS),
        "predicted file": plain(served.predict("rows.txt")),
        "predicted frame": plain(samples.loaded("checkpoints/columns", 1).predict(frame)),
        "resumed columns": samples.stored_rows(samples.fit_rows(module, "rows.txt", samples.columns(), 1)),
    }


def write_quantized():
    module, results = samples.trained_tables(), {}
    for dtype in ("int8", "float16"):
        small = module.quantized(dtype)
        small.save_checkpoint(f"checkpoints/{dtype}", 0)
        results[dtype] = plain({"parameters": small.get_params(), "predictions": small.predict(samples.table_inputs())})
    return results


def write_blocks():
    results = {}
    for name in samples.TRAINERS:
        block = samples.new_block(0)
        trainer = samples.new_trainer(block, name)
        results[f"block {name}"] = samples.stepped(block, trainer, [1, 2])
        block.save_parameters(f"blocks/{name}.params")
        trainer.save_states(f"blocks/{name}.states")
        if name == "adam":
            block.collect_params().save("blocks/collected.params")
            results["block predicts"] = samples.block_predictions(block)
            samples.export(block, "blocks/exported")
        results[f"resumed block {name}"] = samples.stepped(block, trainer, [3, 4])
    return results


def write_names(samples):
    """An instance's attributes are held only where the manual has their names."""
    root = Path(graphc.__file__).parents[1]
    words = set(re.findall(r"\w+", "".join(page.read_text() for page in [root / "README.md", *root.glob("docs/*.md")])))
    names = writing.public_names(samples).items()
    shown = {n: its for n, its in names if n[0] != "<" or n.endswith("__") or n.rpartition(".")[2] in words}
    writing.write_json("names.json", shown)


def write_all(folder, its_samples, *more_writers):
    """A later release writes these files too, with its own pickles and names."""
    for part in ("checkpoints", "blocks"):
        (folder / part).mkdir(parents=True)
    with contextlib.chdir(folder):
        results = write_graphs() | write_settings() | write_changes() | write_columns(its_samples.frame())
        results |= write_quantized() | write_blocks() | writing.write_pickles(its_samples)
        for write in more_writers:
            results |= write()
        write_names(its_samples)
    job = ["mpiexec", "-n", "2", sys.executable, __file__, folder, "on ranks"]
    results |= json.loads(subprocess.run(job, stdout=subprocess.PIPE, check=True).stdout)
    alone = samples.loaded(folder / "checkpoints/ranks", 1, load_optimizer_states=True)
    results["resumed ranks"] = samples.stored_rows(samples.fit_day(alone, 1))
    writing.write_json(folder / "results.json", results)


if __name__ == "__main__":
    if sys.argv[2:]:
        with contextlib.chdir(sys.argv[1]):
            write_on_two_ranks()
    else:
        write_all(Path(sys.argv[1]), samples)
