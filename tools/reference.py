"""The pages of the reference, which list the public names for Sphinx to fill in from their docstrings."""

from __future__ import annotations

import importlib
import inspect
import pkgutil
from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from types import FunctionType, ModuleType
from typing import Any

import graphc

_MEMBERS = (FunctionType, property, classmethod, staticmethod)
# Users get these from other calls: their constructors take private things, or refuse.
NEVER_CONSTRUCTED = {
    "Executor", "Symbol", "NDArray", "BaseSparseNDArray", "CSRNDArray", "RowSparseNDArray", "KeyedNDArray",
    "KeyedParameter", "CompiledStep", "CompiledForward",
}  # fmt: skip


def public_modules(package: ModuleType = graphc) -> Iterator[ModuleType]:
    """Without PyTorch, `graphc.torch` cannot be imported, and is left out."""
    yield package
    left_out = {"graphc.passes", "graphc.runtime"} | (set() if find_spec("torch") else {"graphc.torch"})
    for found in pkgutil.iter_modules(getattr(package, "__path__", []), f"{package.__name__}."):
        if "._" not in found.name and found.name not in left_out:
            yield from public_modules(importlib.import_module(found.name))


def _is_own(thing: Any) -> bool:
    """Whether it is a class or a function of graphc's, and no constant, module or name of NumPy's."""
    return callable(thing) and (getattr(thing, "__module__", None) or "graphc").startswith("graphc")


def _members(cls: type, shown_elsewhere: Iterable[type] = ()) -> dict[str, Any]:
    """The public methods and properties, less those that the class has from a base in `shown_elsewhere`."""
    inherited = {name for base in shown_elsewhere if base in cls.__mro__[1:] for name in dir(base)}
    found = {}
    for base in reversed([base for base in cls.__mro__ if _is_own(base)]):
        found |= {name: member for name, member in vars(base).items() if name[0] != "_" and name not in inherited}
    return {name: member for name, member in found.items() if isinstance(member, _MEMBERS)}


def undocumented(modules: Iterable[ModuleType]) -> list[str]:
    """The public names that have no docstring. A method may have that of the one which it overrides."""
    missing = []
    for module in modules:
        missing += [] if module.__doc__ else [module.__name__]
        for name in module.__all__:
            if not _is_own(thing := getattr(module, name)):
                continue
            # A dataclass or a named tuple that has no docstring is given its signature as one.
            if not thing.__doc__ or (inspect.isclass(thing) and thing.__doc__.startswith(f"{thing.__name__}(")):
                missing.append(f"{module.__name__}.{name}")
            for member in _members(thing) if inspect.isclass(thing) else ():
                if not any(member in vars(base) and getattr(base, member).__doc__ for base in thing.__mro__):
                    missing.append(f"{module.__name__}.{name}.{member}")
    return missing


def pages(modules: Iterable[ModuleType]) -> dict[str, str]:
    """A page of reStructuredText for each module, by its name. What several export is described by the first."""
    exported = {module: {name: getattr(module, name) for name in sorted(module.__all__)} for module in modules}
    classes = {thing for things in exported.values() for thing in things.values() if inspect.isclass(thing)}
    homes: dict[int, str] = {}
    found = {}
    for module, things in exported.items():
        described, repeated, constants = [], [], []
        homes = {id(x): f"{module.__name__}.{n}" for n, x in things.items() if getattr(x, "__name__", "") == n} | homes
        for name, thing in things.items():
            path = f"{module.__name__}.{name}"
            if inspect.ismodule(thing) and thing.__name__.startswith("graphc"):
                repeated.append(f":py:mod:`{name} <{thing.__name__}>`")
            elif not _is_own(thing):
                constants.append(f"`{name}`")
            elif homes.setdefault(id(thing), path) != path:
                repeated.append(f":py:obj:`{name} <{homes[id(thing)]}>`")
            else:
                described.append(_directives(name, thing, filter(_is_own, classes)))
        title = module.__name__
        found[title] = "\n\n".join(
            [
                f"{title}\n{'=' * len(title)}",
                f".. automodule:: {title}",
                *([f"Described elsewhere: {', '.join(repeated)}."] if repeated else []),
                *([f"Constants, and names from other packages: {', '.join(constants)}."] if constants else []),
                *described,
            ]
        )
    return found


def _directives(name: str, thing: Any, classes: Iterable[type]) -> str:
    if not inspect.isclass(thing):
        return f".. autofunction:: {name}"
    bases = [base for base in classes if base in thing.__mro__[1:]]
    lines = [f".. autoclass:: {name}", ""]
    if bases:
        nearest = min(bases, key=thing.__mro__.index)
        lines += [f"   A subclass of :py:class:`~{nearest.__module__}.{nearest.__name__}`.", ""]
    for member, value in sorted(_members(thing, bases).items()):
        lines.append(f"   .. auto{'property' if isinstance(value, property) else 'method'}:: {member}")
    return "\n".join(lines)
