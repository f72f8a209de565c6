"""What every release's `write.py` does to make its files."""

import contextlib
import inspect
import json
import pickle
import sys
import types
from pathlib import Path

from tests.release import surface


def load_samples(folder):
    """Symbols and errors keep the path of the line that made them, so the samples run under a relative one."""
    path, name = f"tests/release/{folder}/samples.py", f"tests.release.{folder}.samples"
    module = sys.modules[name] = types.ModuleType(name)
    exec(compile(Path(path).read_text(), path, "exec"), vars(module))
    return module


plain = load_samples("v0_1_0").plain


def write_json(path, entries):
    """One entry on each line."""
    lines = [f"{json.dumps(key)}: {json.dumps(plain(value))}" for key, value in entries.items()]
    Path(path).write_text("{\n" + ",\n".join(lines) + "\n}\n")


def write_documents(samples):
    for name, document in samples.documents().items():
        Path(f"{name}.json").write_text(document.to_json())


def _pickles(thing):
    with contextlib.suppress(AttributeError, pickle.PicklingError):
        return bool(pickle.dumps(thing))
    return False


def write_pickles(samples):
    Path("pickles").mkdir()
    Path("rows.libsvm").write_text("1 0:1 3:2\n0 1:3\n1 2:4\n")
    results = {}
    for name, sample in samples.PICKLES.items():
        thing = sample.make()
        Path(f"pickles/{name}.pickle").write_bytes(pickle.dumps(thing))
        results[name] = plain(sample.use(thing))
    # A function or a class is pickled as the place where it is defined.
    things = surface.exported(surface.without_torch(surface.module_names())).items()
    defined = [(path, x) for path, x in things if surface.is_own_class(x) or inspect.isfunction(x)]
    first_paths = {x: path for path, x in reversed(defined) if _pickles(x)}
    Path("pickles/references.pickle").write_bytes(pickle.dumps({path: x for x, path in first_paths.items()}))
    return results


def public_names(samples):
    modules = surface.module_names()
    return {"modules": modules} | surface.surface(modules, samples)
