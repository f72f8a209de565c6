from types import ModuleType

from tools import reference

SOURCE = '''
"""A module."""
import dataclasses

__all__ = ["Base", "Derived", "Record", "LIMIT", "bare", "described", "same"]
LIMIT = 3

class Base:
    """A base."""
    def run(self):
        """Runs."""
    @property
    def size(self): ...

class Derived(Base):
    def run(self): ...

@dataclasses.dataclass
class Record:
    value: int

def bare(): ...

def described():
    """Described."""

same = described
'''


def example():
    module = ModuleType("graphc.example")
    exec(SOURCE, vars(module))
    return module


def test_a_public_name_without_a_docstring_is_found():
    found = [name.removeprefix("graphc.example.") for name in reference.undocumented([example()])]
    assert found == ["Base.size", "Derived", "Derived.size", "Record", "bare"]


def test_every_public_name_has_a_docstring():
    assert reference.undocumented(reference.public_modules()) == []


def test_a_page_describes_each_thing_once():
    page = reference.pages([example()])["graphc.example"]
    assert page.count("automethod:: run") == page.count("autoproperty:: size") == page.count("autofunction:: desc") == 1
    assert "`same <graphc.example.described>`" in page and "packages: `LIMIT`" in page
