"""A program written against the release keeps working: no name or argument is lost or moved, or newly required."""

import contextlib
import json

import pytest

from tests.release import samples, surface
from tests.release.pinned import FILES

RELEASED = json.loads((FILES / "names.json").read_text())
MODULES = RELEASED.pop("modules")
# A library may read these common variables for graphc. test_settings.py and test_main.py check that they take effect.
del RELEASED["$XDG_CACHE_HOME"], RELEASED["$NO_COLOR"]
# In the release these two took any arguments and always raised, so no call of them worked. Only their names are held.
RELEASED |= {name: None for name in RELEASED if name.endswith(("NDArray.attach_grad", "NDArray.backward"))}


@pytest.fixture(scope="module")
def today():
    with contextlib.chdir(FILES):
        return surface.surface(MODULES, samples.instances())


def test_no_name_is_lost(today):
    assert [name for name in RELEASED if name not in today] == []


def test_every_call_still_fits(today):
    changed = {name: (old, today[name]) for name, old in RELEASED.items() if old is not None and name in today}
    found = {
        name: ["it cannot be called"] if new is None else surface.breaks(old, new)
        for name, (old, new) in changed.items()
        if old != new
    }
    assert {name: breaks for name, breaks in found.items() if breaks} == {}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("a, b=, *, c=", "a=, b=, c=, d=, *, e=, **more", []),
        ("a, /, *rest, **options", "b, /, *others, c=, **keywords", []),
        ("a, b=", "a", ["b is lost"]),
        ("a, *, b=", "a, **options", ["b is lost"]),
        ("a, *rest, **options", "a", ["rest is lost", "options is lost"]),
        ("a", "a, /", ["a is lost", "a is now required"]),
        ("a, b=", "a, c=, b=", ["b has moved"]),
        ("a, b=", "a, *, b=", ["b has moved"]),
        ("*rest", "a=, *rest", ["rest has moved"]),
        ("a, b=", "a, b", ["b is now required"]),
        ("a", "a, *, b", ["b is now required"]),
    ],
)
def test_each_way_to_break_a_call_is_noticed(old, new, expected):
    assert surface.breaks(old, new) == expected
