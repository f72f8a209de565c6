"""The public names with their arguments, as users reach them. Where a thing is defined plays no part.

A surface maps each name to its arguments, or to None if it is not called. They are written as in Python, less the
defaults' values: "data, axis=, *, name=".
"""

import contextlib
import importlib
import inspect
import io
import os
import pkgutil
import re
from importlib.util import find_spec
from inspect import Parameter
from pathlib import Path

import graphc
from graphc.__main__ import main
from tools.reference import NEVER_CONSTRUCTED

# These have an underscore in their names, and are in the manual all the same.
_DOCUMENTED = ["graphc.__main__", "graphc.ndarray._internal", "graphc.symbol._internal"]
_NO_PROTOCOL = {
    "__init__", "__new__", "__post_init__", "__init_subclass__", "__subclasshook__", "__class_getitem__",
    "__getattr__", "__setattr__", "__delattr__", "__reduce__", "__getstate__", "__setstate__", "__getnewargs__",
    "__getnewargs_ex__", "__del__", "__repr__", "__str__", "__replace__",
}  # fmt: skip


def module_names(package=graphc):
    names = [package.__name__, *(_DOCUMENTED if package is graphc else ())]
    left_out = {"graphc.passes", "graphc.runtime"} | (set() if find_spec("torch") else {"graphc.torch"})
    for found in pkgutil.iter_modules(getattr(package, "__path__", []), f"{package.__name__}."):
        if "._" not in found.name and found.name not in left_out:
            names += module_names(importlib.import_module(found.name))
    return names


def without_torch(modules):
    """Nothing of `graphc.torch` is pickled, so that the pickles open where PyTorch is absent."""
    return [name for name in modules if name != "graphc.torch"]


def exported(modules):
    found = {name: importlib.import_module(name) for name in modules}
    return {f"{path}.{name}": getattr(module, name) for path, module in found.items() for name in module.__all__}


def is_own_class(thing):
    """Not one that a module only hands on, as `graphc.np` does NumPy's dtypes."""
    return inspect.isclass(thing) and thing.__module__.startswith("graphc")


def written(parameters):
    words, previous = [], None
    for p in parameters:
        if previous == p.POSITIONAL_ONLY != p.kind:
            words.append("/")
        if p.kind == p.KEYWORD_ONLY and previous not in (p.KEYWORD_ONLY, p.VAR_POSITIONAL):
            words.append("*")
        stars = {p.VAR_POSITIONAL: "*", p.VAR_KEYWORD: "**"}.get(p.kind, "")
        words.append(f"{stars}{p.name}{'=' * (p.default is not p.empty)}")
        previous = p.kind
    return ", ".join(words + ["/"] * (previous == Parameter.POSITIONAL_ONLY))


def _parsed(arguments):
    return list(inspect.signature(eval(f"lambda {arguments.replace('=', '=None')}: None")).parameters.values())


def breaks(old, new):
    """The ways in which a call that fitted the old arguments may not fit the new ones."""
    before, after = _parsed(old), _parsed(new)
    by_position = [p for p in after if p.kind <= p.POSITIONAL_OR_KEYWORD]
    by_name = {p.name: p for p in after if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    found, always_given = [], set()
    for k, p in enumerate(before):
        if p.kind == p.POSITIONAL_ONLY:
            now = by_position[k] if k < len(by_position) else None
        elif p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
            now = next((q for q in after if q.kind == p.kind), None)
        else:
            now = by_name.get(p.name)
        if now is None:
            found.append(f"{p.name} is lost")
        elif p.kind in (p.POSITIONAL_OR_KEYWORD, p.VAR_POSITIONAL) and (after.index(now), now.kind) != (k, p.kind):
            found.append(f"{p.name} has moved")
        if now is not None and p.default is p.empty:
            always_given.add(now.name)
    needed = [p.name for p in after if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    return found + [f"{name} is now required" for name in needed if name not in always_given]


def _parameters(function):
    return list(inspect.signature(function).parameters.values())


def _constructor(cls):
    """With the keywords that `**options` hands on to a base class."""
    if not inspect.isfunction(cls.__init__):
        return written(_parameters(cls.__new__)[1:]) if inspect.isfunction(cls.__new__) else None
    own, *inherited = [
        _parameters(base.__init__)[1:] for base in cls.__mro__ if inspect.isfunction(vars(base).get("__init__"))
    ]
    for parameters in inherited:
        if own and own[-1].kind == Parameter.VAR_KEYWORD:
            more = [p for p in parameters if p.kind == p.KEYWORD_ONLY and p.name not in {q.name for q in own}]
            own = [*own[:-1], *more, own[-1]]
    return written(own)


def _members(path, cls):
    found = {}
    for name in dir(cls):
        owner = next(base for base in cls.__mro__ if name in vars(base))
        member = vars(owner)[name]
        if owner.__module__ == "builtins":
            continue
        if name.startswith("_") and name != "__call__":
            if name.endswith("_") and name not in _NO_PROTOCOL and inspect.isfunction(member):
                found[f"{path}.{name}"] = None  # Python, NumPy or Jupyter calls it
        elif isinstance(member, classmethod | staticmethod):
            found[f"{path}.{name}"] = written(_parameters(getattr(cls, name)))
        elif inspect.isfunction(member):
            parameters = _parameters(member)
            found[f"{path}.{name}"] = written(parameters[parameters[0].kind != Parameter.VAR_POSITIONAL :])
        else:
            found[f"{path}.{name}"] = None
    return found


def of_modules(modules):
    things, found = exported(modules), {}
    classes = {thing for thing in things.values() if inspect.isclass(thing)}
    for path, thing in things.items():
        if is_own_class(thing):
            found[path] = None if thing.__name__ in NEVER_CONSTRUCTED else _constructor(thing)
            bases = [base for base in thing.__mro__[1:-1] if base in classes or base.__module__ == "builtins"]
            found |= {f"{path} is a {base.__name__}": None for base in bases} | _members(path, thing)
        elif inspect.ismodule(thing):
            found[f"{path} is {thing.__name__}"] = None
        else:
            found[path] = written(_parameters(thing)) if callable(thing) and not inspect.isclass(thing) else None
    return found


def of_created(created_by_name):
    found = {}
    for module, names in created_by_name.items():
        create = getattr(graphc, module).create
        found |= {f"graphc.{module}.create({n!r}) is a {type(create(n)).__name__}": None for n in names.split()}
    return found


def of_instances(instances):
    """Attributes, whether the instance or its class holds them, and the methods of classes that are not exported."""
    found = {}
    for name, instance in instances.items():
        if type(instance).__module__ != "builtins":
            found |= {f"<{name}>.{key}": None for key in getattr(instance, "__dict__", ()) if not key.startswith("_")}
            found |= _members(f"<{name}>", type(instance))
    return found


def of_command():
    """The options and the choices that its help shows."""
    found = {}
    for command in ([], ["explain"]):
        with contextlib.redirect_stdout(io.StringIO()) as shown, contextlib.suppress(SystemExit):
            main([*command, "--help"])
        words = re.findall(r"(?:^  |, )(--?[a-z][\w-]*)", shown.getvalue(), re.MULTILINE)
        for flag, choices in re.findall(r"^  (--[\w-]+) \{(.*?)\}", shown.getvalue(), re.MULTILINE):
            words += [f"{flag} {choice}" for choice in choices.split(",")]
        found |= {" ".join(["$ graphc", *command, word]): None for word in words}
    return found


def of_environment():
    """The variables that the source has as whole strings. Other tests check what each one does."""
    found = {}
    for folder, _, names in os.walk(Path(graphc.__file__).parent, followlinks=True):
        for source in (Path(folder, name).read_text("utf-8") for name in names if name.endswith(".py")):
            found |= {f"${name}": None for name in re.findall(r'"((?:GRAPHC|MXNET|XDG)_[A-Z_]+|NO_COLOR)"', source)}
    return dict(sorted(found.items()))


def surface(modules, samples):
    made = of_created(samples.CREATED_BY_NAME) | of_instances(samples.instances())
    return of_modules(modules) | made | of_command() | of_environment()
