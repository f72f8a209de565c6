"""Pickles that the release wrote give working objects.

A pickle names the module that defined each class, private ones too. So a class that moves has to stay reachable at its
old place, and an attribute that it gains needs a value for the pickles that lack it.
"""

import dataclasses
import json
import pickle
import pkgutil

import pytest

from tests.release import samples, surface
from tests.release.pinned import FILES, RESULTS, assert_same


def unpickled(name):
    return pickle.loads((FILES / f"pickles/{name}.pickle").read_bytes())


@pytest.mark.parametrize("name", samples.PICKLES)
def test_a_pickle_does_what_the_releases_object_did(name, monkeypatch):
    monkeypatch.chdir(FILES)
    assert_same(samples.PICKLES[name].use(unpickled(name)), RESULTS[name])


@pytest.mark.parametrize("name", [name for name in samples.PICKLES if name != "arg_dict"])  # that one becomes a dict
def test_a_pickle_has_the_class_and_the_attributes_of_a_new_object(name, monkeypatch):
    monkeypatch.chdir(FILES)
    old, new = unpickled(name), samples.PICKLES[name].make()
    pairs = [(old, new), *([(old.optimizer, new.optimizer)] if name.startswith("Updater") else [])]
    for old, new in pairs:
        assert type(old) is type(new)
        assert [key for key in getattr(new, "__dict__", ()) if not hasattr(old, key)] == []


def test_a_pickled_record_of_sharding_keeps_its_fields():
    assert_same(dataclasses.asdict(unpickled("ShardRecord")), RESULTS["ShardRecord"])


def test_a_pickled_function_or_class_is_todays():
    references = unpickled("references")
    assert "graphc.ndarray.zeros" in references
    assert [path for path, thing in references.items() if thing is not pkgutil.resolve_name(path)] == []


def test_every_class_of_the_release_that_pickles_has_a_sample():
    released = json.loads((FILES / "names.json").read_text())
    classes = {
        x for path, x in surface.exported(released["modules"]).items() if path in released and isinstance(x, type)
    }
    things = [unpickled(name) for name in samples.PICKLES]
    things += [*unpickled("arrays").values(), *unpickled("Context")]
    things += [unpickled(f"Updater-{name}").optimizer for name in samples.OPTIMIZERS]
    refused, abstract = {"Executor", "Module", "PrefetchingIter"}, {"Optimizer", "BaseSparseNDArray"}
    left = {cls.__name__ for cls in classes - set(map(type, things))}
    assert left == refused | abstract
