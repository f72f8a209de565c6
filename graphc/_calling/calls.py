"""Python functions made from the operators' records: their names, signatures, docstrings and arguments."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from graphc._calling import absent, update_operators  # noqa: F401
from graphc.passes.operators import OPERATORS, Operator
from graphc.runtime.errors import InvalidTypeError, suggestion

# run(operator, the name it was called by, positional arguments, keywords)
Run = Callable[[Operator, str, tuple[Any, ...], dict[str, Any]], Any]

_Parameter = inspect.Parameter
_CONTRIB = "_contrib_"


def path_of(name: str) -> str:
    """Where an operator's function is, below `sym` or `nd`."""
    if name.startswith(_CONTRIB):
        return f"contrib.{name.removeprefix(_CONTRIB)}"
    return f"_internal.{name}" if name.startswith("_") else name


def members(namespace: str) -> Iterator[tuple[str, Operator]]:
    """The operators in "contrib", in "_internal", or at the top (""), under each of their names."""
    for key, operator in sorted(OPERATORS.items()):
        home, _, name = path_of(key).rpartition(".")
        if home == namespace:
            yield name, operator


def split_arguments(
    operator: Operator, called: str, args: Sequence[Any], keywords: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The inputs of a call by name, with None for a missing one, and its parameters, parsed."""
    if operator.variadic:
        leading = [name for name in operator.positional if name not in keywords]
        args, keywords = args[len(leading) :], {**dict(zip(leading, args, strict=False)), **keywords}
        if len(args) == 1 and isinstance(args[0], list | tuple):
            raise InvalidTypeError(f"{called} takes its inputs one by one: write {called}(*inputs)")
        if not args or any(x is None for x in args):
            raise InvalidTypeError(f"{called} needs at least one input, and None is not one")
        return dict(zip(operator.input_names({}, len(args)), args, strict=True)), operator.parse(keywords, called)
    if len(args) > len(operator.positional):
        raise InvalidTypeError(f"{called} takes at most {len(operator.positional)} positional arguments")
    given = dict(zip(operator.positional, args, strict=False))
    if twice := given.keys() & keywords.keys():
        raise InvalidTypeError(f"{called} got the argument {min(twice)!r} twice")
    given.update(keywords)
    inputs = {name: given.pop(name, None) for name in operator.inputs}
    attrs = operator.parse(given, called)
    count = max((k for k, value in enumerate(inputs.values(), 1) if value is not None), default=0)
    names = operator.input_names(attrs, count)
    for name, value in inputs.items():
        if value is not None and name not in names:
            raise InvalidTypeError(f"{called} was given {name!r}, which its other arguments leave unused")
    return {name: inputs[name] for name in names}, attrs


def signature(operator: Operator, keywords: Sequence[str]) -> inspect.Signature:
    """An input defaults to None, and so does a required parameter that follows one."""
    rest = [_Parameter(name, _Parameter.KEYWORD_ONLY, default=None) for name in keywords]
    defaults = {name: parameter.default for name, parameter in operator.parameters.items()}
    if operator.variadic:
        own = [_Parameter(name, _Parameter.KEYWORD_ONLY, default=value) for name, value in defaults.items()]
        leading = [p.replace(kind=_Parameter.POSITIONAL_OR_KEYWORD) for p in own if p.name in operator.positional]
        inputs = _Parameter(operator.inputs[0], _Parameter.VAR_POSITIONAL)
        return inspect.Signature([*leading, inputs, *own[len(leading) :], *rest])
    defaults = {name: ... if value is _Parameter.empty else value for name, value in defaults.items()}
    own = [_Parameter(n, _Parameter.POSITIONAL_OR_KEYWORD, default=defaults.get(n)) for n in operator.positional]
    return inspect.Signature([*own, *rest])


def docstring(operator: Operator) -> str:
    """The record's text, and its example with the result that the reference gives."""
    if operator.example is None or operator.reference is None:
        return operator.doc
    inputs = [np.array(x, "float32") for x in operator.example.inputs]
    extra = {"pattern": np.ones(inputs[0].shape, bool)} if operator.reads_pattern else {}
    result = operator.reference(*inputs, **operator.parse(operator.example.attrs), **extra)
    values = np.atleast_1d(result[0] if operator.numbered_outputs else result)
    arrays = [f"nd.array({x})" for x in operator.example.inputs]
    if operator.positional[: len(arrays)] != operator.inputs[: len(arrays)] and not operator.variadic:
        arrays = [f"{name}={x}" for name, x in zip(operator.inputs, arrays, strict=False)]
    settings = dict(operator.example.attrs)
    leading = [repr(settings.pop(name)) for name in operator.positional if operator.variadic]
    arguments = ", ".join([*leading, *arrays, *(f"{key}={value!r}" for key, value in settings.items())])
    call = f"nd.{path_of(operator.name)}({arguments}){'[0]' if operator.numbered_outputs else ''}.asnumpy()"
    if values.dtype != bool and (not np.array_equal(values, values.round(2)) or (values * 4 % 1).any()):
        call, values = f"{call}.astype(float).round(2)", values.astype(float).round(2)
    return f"{operator.doc}\n\n>>> {call}.tolist()\n{values.tolist()}"


_docstrings: dict[Operator, str] = {}


def function(operator: Operator, name: str, run: Run, keywords: Sequence[str], module: str) -> Callable[..., Any]:
    def made(*args: Any, **kwargs: Any) -> Any:
        return run(operator, name, args, kwargs)

    if operator not in _docstrings:
        _docstrings[operator] = docstring(operator)
    made.__name__ = made.__qualname__ = name
    made.__module__, made.__doc__ = module, _docstrings[operator]
    made.__signature__ = signature(operator, keywords)  # type: ignore[attr-defined]
    return made


def define(scope: dict[str, Any], namespace: str, run: Run, keywords: Sequence[str]) -> list[str]:
    """Put the functions of one namespace into a module's globals, and return their names."""
    made = {name: function(op, name, run, keywords, scope["__name__"]) for name, op in members(namespace)}
    scope.update(made)
    return list(made)


def add_methods(cls: type, scope: Mapping[str, Any]) -> None:
    """Give a class the functions whose records ask to be methods, unless it has its own."""
    for name, operator in members(""):
        if operator.method and name.islower() and not hasattr(cls, name):
            setattr(cls, name, scope[name])


def refuse(module: str, name: str, known: Sequence[str]) -> NoReturn:
    """The `__getattr__` of a namespace of operators."""
    absent.refuse_operator(name)
    advice = f" {absent.OPERATORS[name]}" if name in absent.OPERATORS else suggestion(name, known)
    raise AttributeError(f"module {module!r} has no attribute {name!r}.{advice}")
