"""The Python values that a model reads and writes while it runs: attributes, globals and the contents of containers.

Those that were read are constants in the captured graph, which is right only while they stay as they were. Those that
were written have to be written again after each compiled call.
"""

from __future__ import annotations

import dis
import functools
import io
import os
import random
import re
import sys
import sysconfig
import types
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from operator import is_
from typing import Any, NamedTuple

import numpy as np
import torch

from graphc.runtime.errors import UnsupportedError
from graphc.torch import _streams

ABSENT: Any = object()
MOST_ITEMS = 1024  # the items of a longer list or dict are not entered
_LIBRARIES = frozenset({"torch", "graphc", "numpy", "scipy", "sympy", *sys.stdlib_module_names})
PLAIN = (bool, int, float, str, bytes, type(None), np.generic, torch.dtype, torch.device)
_MODULE_PARTS = ("_parameters", "_buffers", "_modules")
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_BY_NAME = frozenset({"getattr", "hasattr", "vars", "__dict__"})
_INTERNAL = vars(torch.nn.Module()).keys() - {"training"}
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep


def is_library(namespace: Mapping[str, Any]) -> bool:
    """Whether the module with those globals is part of Python, PyTorch, NumPy or graphc, rather than of a model."""
    package = str(namespace.get("__name__")).partition(".")[0]
    if package in sys.stdlib_module_names:  # a user's file may have such a name
        return str(namespace.get("__file__", _STANDARD_LIBRARY)).startswith(_STANDARD_LIBRARY)
    return package in _LIBRARIES


def own_containers(module: torch.nn.Module) -> list[Any]:
    """Those in which PyTorch keeps a module's parts and hooks."""
    return [vars(module)[name] for name in (*_MODULE_PARTS, *_HOOKS)]


def _last_name(path: str) -> str:
    return re.sub(r"\[.*?\]", "", path).rpartition(".")[2]


def _fills(following: Iterable[dis.Instruction]) -> bool:
    """Whether the instructions after the load of `x` begin `x.append(...)`, `x[key] = ...` or `x[key].append(...)`."""
    has_key = False
    for instruction in following:
        if not has_key and instruction.opname in ("LOAD_CONST", "LOAD_FAST"):
            has_key = True
        elif has_key and instruction.opname == "BINARY_SUBSCR":
            has_key = False
        else:
            return instruction.opname == "STORE_SUBSCR" if has_key else instruction.argval in ("append", "extend")
    return False


def _module_of(kind: type) -> Mapping[str, Any]:
    return getattr(sys.modules.get(kind.__module__), "__dict__", {})


def _is_machinery(value: Any) -> bool:
    """Whether an object's attributes are its own business, and may change on other threads."""
    package = type(value).__module__.partition(".")[0]
    return isinstance(value, torch.Tensor) or package in ("logging", "threading", "queue", "graphc")


class _Closure:
    """A function's free variables, as a mapping."""

    def __init__(self, function: types.FunctionType) -> None:
        self._cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))

    def __getitem__(self, name: str) -> Any:
        try:
            return self._cells[name].cell_contents
        except ValueError:
            raise KeyError(name) from None

    def __setitem__(self, name: str, value: Any) -> None:
        self._cells[name].cell_contents = value

    def __delitem__(self, name: str) -> None:
        del self._cells[name].cell_contents


class _Slots:
    """An object's `__slots__`, as a mapping."""

    def __init__(self, owner: Any) -> None:
        self._owner = owner
        members = (item for kind in type(owner).__mro__ if "__slots__" in vars(kind) for item in vars(kind).items())
        self.members = {name: member for name, member in members if isinstance(member, types.MemberDescriptorType)}

    def __getitem__(self, name: str) -> Any:
        try:
            return self.members[name].__get__(self._owner)
        except AttributeError:
            raise KeyError(name) from None

    def __setitem__(self, name: str, value: Any) -> None:
        self.members[name].__set__(self._owner, value)

    def __delitem__(self, name: str) -> None:
        self.members[name].__delete__(self._owner)


class Place(NamedTuple):
    """`holder[key]`, which the user knows as `path`. With a `key` of `ABSENT` it is the end of a list."""

    holder: Any
    key: Any
    path: str

    def get(self) -> Any:
        if isinstance(self.holder, dict):  # which may make up a missing value
            return dict.get(self.holder, self.key, ABSENT)
        try:
            return self.holder[self.key]
        except LookupError:
            return ABSENT

    def set(self, value: Any) -> None:
        if self.key is ABSENT:
            self.holder.extend(value)
        elif value is not ABSENT:
            self.holder[self.key] = value
        elif self.get() is not ABSENT:
            del self.holder[self.key]


class Reach:
    """What the code that runs inside `following` can reach from some roots, by the names that it contains."""

    def __init__(self, roots: Iterable[tuple[str, Any]]) -> None:
        self.values: dict[tuple[int, Any], tuple[Place, Any]] = {}  # each place, with what it held before the run
        self.containers: list[tuple[Any, Any, str]] = []  # each with a copy from before the run, and its path
        self.modules: list[tuple[torch.nn.Module, str]] = []
        self.arrays: list[tuple[np.ndarray, str]] = []
        self.streams = _streams.global_streams()
        self.paths: dict[int, str] = {}
        self.returned_none: set[types.CodeType] = set()
        self.objects: list[tuple[Any, dict[str, Any], str]] = []  # the same for attributes, of which `names` count
        self.names, self.loaded = set[str](), set[str]()  # all that the code contains, and those that it may read
        self._own_names = set[str]()  # those in the model's code, as opposed to PyTorch's
        self._filled, self._looked_at = set[str](), set[str]()  # loaded only to be given an item, and for anything else
        self._iterators: list[str] = []
        self._copies: list[tuple[np.ndarray, np.ndarray, str]] = []
        self._pieces: tuple[str, ...] = ()  # of the names that the code may put together for getattr
        self._codes = set[types.CodeType]()
        self._unnamed: dict[str, list[Place]] = defaultdict(list)
        self._kept: list[Any] = []  # so that no id in `paths` is used again
        self._waiting = deque(roots)
        self._walk()

    def is_read(self, value: Any, path: str) -> bool:
        """Whether the contents of an array or a container matter. A large one may be data that only shares a name."""
        size = value.size if isinstance(value, np.ndarray) else len(value)
        return size <= MOST_ITEMS or "." not in path or _last_name(path) in self._own_names

    def is_only_filled(self, container: Any) -> bool:
        """Whether the code puts items into it, as into a log, and never looks at them."""
        names = {_last_name(place.path) for place, value in self.values.values() if value is container}
        return bool(names & self._filled) and not names & self._looked_at

    @contextmanager
    def following(self) -> Iterator[None]:
        before = sys.getprofile()
        if before is not None and not callable(before):  # cProfile's, which `setprofile` could not put back
            before.disable()
        sys.setprofile(self._on_event)
        try:
            yield
        finally:
            sys.setprofile(before if callable(before) else None)
            if before is not None and not callable(before):
                before.enable()

    def _on_event(self, frame: types.FrameType, event: str, result: Any) -> None:
        if event == "return" and result is None:
            self.returned_none.add(frame.f_code)
        elif event == "call" and (code := frame.f_code) not in self._codes:
            self._codes.add(code)
            if not is_library(frame.f_globals) and code.co_name != "<module>":
                self._read_code(code, frame.f_globals)
            elif str(frame.f_globals.get("__name__")).startswith("torch.nn."):
                self._read_code(code, None)

    def _read_code(self, code: types.CodeType, its_globals: dict[str, Any] | None) -> None:
        texts = {text for text in code.co_consts if isinstance(text, str)}  # for getattr
        self.loaded |= texts
        self._name({*code.co_names, *texts})
        if its_globals is None:
            self.loaded.update(code.co_names)
        else:
            self._own_names.update(code.co_names, texts)
            if not _BY_NAME.isdisjoint(code.co_names):
                self._pieces += tuple(filter(None, (re.split("[{%]", text)[0] for text in texts)))
                self._note_computed(self._unnamed)
            instructions = list(dis.get_instructions(code))
            for k, instruction in enumerate(instructions):
                if instruction.opname in ("LOAD_GLOBAL", "STORE_GLOBAL"):
                    self._add(Place(its_globals, instruction.argval, instruction.argval))
                if instruction.opname.startswith("LOAD_") and isinstance(instruction.argval, str):
                    self.loaded.add(instruction.argval)
                    (self._filled if _fills(instructions[k + 1 : k + 9]) else self._looked_at).add(instruction.argval)
        self._walk()

    def _name(self, names: set[str]) -> None:
        for name in names - self.names:
            self.names.add(name)
            for place in self._unnamed.pop(name, ()):
                self._add(place)

    def _note_computed(self, names: Iterable[Any]) -> None:
        found = {name for name in map(str, names) if name.startswith(self._pieces) or name.endswith(self._pieces)}
        self.loaded |= found
        self._name(found)

    def _add(self, place: Place) -> None:
        if (key := (id(place.holder), place.key)) not in self.values:
            self.values[key] = place, (value := place.get())
            self._waiting.append((place.path, value))

    def _walk(self) -> None:
        """Breadth first, so that each value gets its shortest path."""
        while self._waiting:
            path, value = self._waiting.popleft()
            if isinstance(value, str):  # for getattr
                self.loaded.add(value)
                self._name({value})
            elif value is not ABSENT and not isinstance(value, PLAIN) and id(value) not in self.paths:
                self.paths[id(value)] = path
                self._kept.append(value)
                self._enter(value, path)

    def _enter(self, value: Any, path: str) -> None:
        if isinstance(value, torch.nn.Module):
            self._enter_module(value, path)
        elif isinstance(value, _streams.KINDS) and not isinstance(value, random.SystemRandom):
            self.streams.append(_streams.Stream(value, path))
        elif isinstance(value, np.ndarray):
            self.arrays.append((value, path))
            self._copies += [(value, value.copy(), path)] if self.is_read(value, path) else []
        elif isinstance(value, Iterator) and not isinstance(value, io.IOBase):
            self._iterators.append(path)
        elif isinstance(value, dict | list | set | deque | tuple):
            self._enter_container(value, path, "{}[{!r}]")
        elif isinstance(value, types.FunctionType):
            closure = _Closure(value)
            for name in () if is_library(value.__globals__) else value.__code__.co_freevars:
                self._add(Place(closure, name, name))
            parts = value.__defaults__, value.__kwdefaults__, getattr(value, "__wrapped__", None)
            self._waiting += [(path, part) for part in parts]
        elif isinstance(value, types.MethodType):
            self._waiting += [("self", value.__self__), (path, value.__func__)]
        elif isinstance(value, functools.partial):
            self._waiting += [(path, part) for part in (value.func, value.args, value.keywords)]
        elif isinstance(value, types.ModuleType):
            if not is_library(vars(value)):
                self._enter_object(vars(value), path)
        elif isinstance(value, type):
            for kind in value.__mro__:
                if not is_library(_module_of(kind)):
                    data = {k: v for k, v in vars(kind).items() if not k.startswith("__")}
                    self._enter_object(data, path, vars(kind))
        elif not _is_machinery(value):
            if type(attributes := getattr(value, "__dict__", None)) is dict:
                self._enter_object(attributes, path)
            if not is_library(_module_of(type(value))):
                self._enter_object((slots := _Slots(value)).members, path, slots)
            self._waiting.append((type(value).__name__, type(value)))

    def _enter_container(self, container: Any, path: str, spelling: str) -> None:
        if not isinstance(container, tuple):
            self.containers.append((container, (dict if isinstance(container, dict) else list)(container), path))
        if len(container) <= MOST_ITEMS and not isinstance(container, set):
            for key in list(container) if isinstance(container, dict) else range(len(container)):
                self._add(Place(container, key, spelling.format(path, key)))

    def _enter_object(self, attributes: Mapping[str, Any], path: str, holder: Any = None) -> None:
        if holder is None:
            self.objects.append((holder := attributes, dict(attributes), path))
        self._note_computed(attributes)
        for name, value in list(attributes.items()):
            place = Place(holder, name, f"{path}.{name}")
            if name in _INTERNAL:
                continue
            if name in self.names or (isinstance(value, torch.Tensor) and "_parameters" in attributes):
                self._add(place)
            else:
                self._unnamed[name].append(place)

    def _enter_module(self, module: torch.nn.Module, path: str) -> None:
        self.modules.append((module, path))
        attributes = vars(module)
        for part in _MODULE_PARTS:
            self._enter_container(attributes[part], path, "{}.{}")
        for hooks in _HOOKS:
            self._enter_container(attributes[hooks], f"the hooks of {path}", "{}")
        self._enter_object(attributes, path)
        self._waiting.append((type(module).__name__, type(module)))

    def undo(self) -> list[tuple[Place, Any]]:
        """Put back all that has been written, and return the writes."""
        writes: dict[tuple[int, Any], tuple[Place, Any]] = {}
        refused = self._iterators[:1] if self._own_names & {"next", "__next__"} else []
        for array, copy, path in self._copies:
            if array.tobytes() != copy.tobytes():
                array[...] = copy
                refused.append(path)

        def restore(place: Place, old: Any) -> None:
            if (new := place.get()) is not old:
                writes[id(place.holder), place.key] = place, new
                self.values.setdefault((id(place.holder), place.key), (place, old))
                place.set(old)

        for container, before, path in self.containers:
            if isinstance(container, dict):
                for key in {*container, *before}:
                    restore(Place(container, key, f"{path}[{key!r}]"), before.get(key, ABSENT))
            elif len(container) != len(before) or not all(map(is_, container, before)):
                if type(container) is list and len(container) > len(before) and all(map(is_, container, before)):
                    writes[id(container), ABSENT] = Place(container, ABSENT, path), container[len(before) :]
                elif type(container) is list and len(container) == len(before) <= MOST_ITEMS:
                    continue  # its items are places
                else:
                    refused.append(path)
                container.clear()
                container.update(before) if isinstance(container, set) else container.extend(before)
        for attributes, before, path in self.objects:
            for name in {*attributes, *before}:
                if name in self.names or "_parameters" in attributes:
                    restore(Place(attributes, name, f"{path}.{name}"), before.get(name, ABSENT))
        for place, old in list(self.values.values()):
            if not isinstance(place.holder, types.MappingProxyType):
                restore(place, old)
            elif place.get() is not old:
                refused.append(place.path)
        if refused:
            raise UnsupportedError(
                f"the model changes {refused[0]} while it runs, which a compiled call cannot repeat. Return the value, "
                "and store it outside."
            )
        return list(writes.values())
