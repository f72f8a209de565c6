"""A program that reads a release's reports as JSON reads today's too."""

import json
import re

import pytest

from tests.release.pinned import each_release


def keys_and_types(document, path=""):
    if isinstance(document, dict):
        return {found for key, item in document.items() for found in keys_and_types(item, f"{path}.{key}")}
    if isinstance(document, list):
        return {f"{path}: list"}.union(*(keys_and_types(item, f"{path}[]") for item in document))
    return {f"{path}: {type(document).__name__}"}


@each_release
@pytest.mark.parametrize("name", ["report", "explanation", "profile"])
def test_a_reader_of_a_releases_json_finds_the_same_version_keys_and_types(release, name):
    released = json.loads((release.files / f"{name}.json").read_text())
    today = json.loads(release.samples.documents()[name].to_json())
    assert today["version"] == released["version"]
    assert keys_and_types(released) - keys_and_types(today) == set()


@each_release
def test_no_file_names_an_absolute_path(release):
    absolute = re.compile(rb"(?<![\w/+.])/[\w.-]{2,}/[\w.-]+")
    found = {path.name: absolute.findall(path.read_bytes()) for path in release.files.rglob("*") if path.is_file()}
    assert "symbol.json" in found
    assert {name: paths for name, paths in found.items() if paths} == {}
