"""Pickles that a release wrote give working objects.

An old pickle names the module that defined each class, private ones too. So a class that moves has to stay reachable at
its old place, and an attribute that it gains needs a value for the pickles that lack it.
"""

import dataclasses
import io
import pickle
import pkgutil

import pytest

from tests.release import surface
from tests.release.pinned import RELEASES, assert_same, each_release

PUBLIC = set(surface.exported(surface.module_names()))


def unpickled(release, name):
    return pickle.loads((release.files / f"pickles/{name}.pickle").read_bytes())


def each_pickle(*left_out):
    cases = [(release, name) for release in RELEASES for name in release.samples.PICKLES if name not in left_out]
    return pytest.mark.parametrize(("release", "name"), cases, ids=[f"{its.version}-{name}" for its, name in cases])


@each_pickle()
def test_a_pickle_does_what_the_releases_object_did(release, name, monkeypatch):
    monkeypatch.chdir(release.files)
    assert_same(release.samples.PICKLES[name].use(unpickled(release, name)), release.results[name])


@each_pickle("arg_dict")  # which becomes a dict
def test_a_pickle_has_the_class_and_the_attributes_of_a_new_object(release, name, monkeypatch):
    monkeypatch.chdir(release.files)
    old, new = unpickled(release, name), release.samples.PICKLES[name].make()
    pairs = [(old, new), *([(old.optimizer, new.optimizer)] if name.startswith("Updater-") else [])]
    for old, new in pairs:
        assert type(old) is type(new)
        assert [key for key in getattr(new, "__dict__", ()) if not hasattr(old, key)] == []


@each_release
def test_a_pickled_record_of_sharding_keeps_its_fields(release):
    assert_same(dataclasses.asdict(unpickled(release, "ShardRecord")), release.results["ShardRecord"])


@each_release
def test_a_pickled_function_or_class_is_todays(release):
    references = unpickled(release, "references")
    assert "graphc.ndarray.zeros" in references
    assert [path for path, thing in references.items() if thing is not pkgutil.resolve_name(path)] == []


@each_release
def test_every_class_of_a_release_that_pickles_has_a_sample(release):
    exported = surface.exported(surface.without_torch(release.modules)).items()
    classes = {x for path, x in exported if path in release.names and surface.is_own_class(x)}
    things = {name: unpickled(release, name) for name in release.samples.PICKLES}
    held = [*things["arrays"].values(), *things["Context"]]
    held += [things[f"Updater-{name}"].optimizer for name in release.samples.OPTIMIZERS]
    left = {cls.__name__ for cls in classes - set(map(type, [*things.values(), *held]))}
    assert left == release.samples.WITHOUT_PICKLES


# Iterators and datasets still hold their sources' private classes.
@each_pickle(*(name for its in RELEASES for name in its.samples.PICKLES if "Iter" in name), "transformed dataset")
def test_a_new_pickle_holds_only_public_names(release, name, monkeypatch):
    monkeypatch.chdir(release.files)
    named = set()

    class Listing(pickle.Unpickler):
        def find_class(self, module, name):
            named.add(f"{module}.{name}")
            return super().find_class(module, name)

    Listing(io.BytesIO(pickle.dumps(release.samples.PICKLES[name].make()))).load()
    assert {path for path in named if path.startswith("graphc")} <= PUBLIC
