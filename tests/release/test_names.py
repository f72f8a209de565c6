"""A program written against a release keeps working: no name or argument is lost or moved, or newly required."""

import contextlib
import functools

import pytest

from tests.release import surface
from tests.release.pinned import V0_1_0, each_release


def released(release):
    # A library may read these variables for graphc. test_settings.py and test_main.py check that they take effect.
    names = {name: its for name, its in release.names.items() if name not in ("$XDG_CACHE_HOME", "$NO_COLOR")}
    if release is V0_1_0:  # These two took any arguments and always raised, so only their names are held.
        names |= {name: None for name in names if name.endswith(("NDArray.attach_grad", "NDArray.backward"))}
    return names


@functools.cache
def today(release):
    with contextlib.chdir(release.files):
        return surface.surface(release.modules, release.samples)


@each_release
def test_no_name_is_lost(release):
    assert [name for name in released(release) if name not in today(release)] == []


@each_release
def test_every_call_still_fits(release):
    now = today(release)
    changed = {name: (old, now[name]) for name, old in released(release).items() if old is not None and name in now}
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
