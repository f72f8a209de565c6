"""The .pyi files that spell out the generated operator functions, so that editors and type checkers know them."""

from __future__ import annotations

import textwrap

from graphc._calling import arithmetic, calls
from graphc.passes.operators import Operator
from graphc.passes.operators.binary import FAMILIES
from graphc.passes.operators.parameters import REQUIRED

_HEADER = """\
# Generated from the operators' records by `python -m tools.generate`. Do not edit.
# ruff: noqa
# fmt: off
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from numpy.typing import DTypeLike

from graphc._calling.arithmetic import Arithmetic
from graphc.{package}.{module} import {result}
"""
_FRONTS = {
    "symbol": ("_symbol", "Symbol", ["name: str | None = None", "attr: Mapping[str, str] | None = None"]),
    "ndarray": ("_array", "NDArray", ["out: Any = None", "name: str | None = None"]),
}
_FILES = {"": "_operators", "contrib": "contrib", "_internal": "_internal"}


def _definition(name: str, arguments: list[str], result: str, doc: str) -> str:
    summary = " ".join(doc.split("\n\n")[0].split())
    return f'def {name}({", ".join(arguments)}) -> {result}:\n    """{summary}"""\n'


def _arguments(operator: Operator) -> list[str]:
    """Those that may be positional, then a star, then the others."""
    spelt = {name: f"{name}: Any = None" for name in operator.inputs}
    for name, parameter in operator.parameters.items():
        default = "..." if parameter.default is REQUIRED else repr(parameter.default)
        spelt[name] = f"{name}: {parameter.kind.hint} = {default}"
    if operator.variadic:
        rest = (spelt[name] for name in operator.parameters if name not in operator.positional)
        return [*(spelt[name] for name in operator.positional), f"*{operator.inputs[0]}: Any", *rest]
    return [*(spelt[name] for name in operator.positional), "*"]


def _stub(package: str, namespace: str) -> str:
    module, result, keywords = _FRONTS[package]
    functions, methods = {}, []
    for name, operator in calls.members(namespace):
        arguments = [*_arguments(operator), *keywords]
        several = operator.outputs is not Operator.outputs
        returned = "Any" if several and package == "ndarray" else result
        functions[name] = _definition(name, arguments, returned, operator.doc)
        if operator.method and name.islower() and not hasattr(arithmetic.Arithmetic, name):
            methods.append(_definition(name, ["self", *arguments[1:]], returned, operator.doc))
    classes = []
    if not namespace:
        for name, family in arithmetic.EITHER_SIDE.items():
            arguments = ["lhs: Any", "rhs: Any", "*", *keywords]
            functions[name] = _definition(name, arguments, result, FAMILIES[family].arrays.doc)
        classes = [f"class OperatorMethods(Arithmetic[{result}]):\n" + textwrap.indent("".join(methods), "    ")]
    header = _HEADER.format(package=package, module=module, result=result)
    if namespace == "contrib":  # it also has a function that is no operator
        functions["foreach"] = f"from graphc.{package}._looping import foreach  # noqa: E402\n"
    return "\n".join([header, f"__all__ = {list(functions)}\n", "".join(functions.values()), *classes])


def stubs() -> dict[str, str]:
    """The text of each file, by its path in the repository."""
    return {
        f"graphc/{package}/{file}.pyi": _stub(package, namespace)
        for package in _FRONTS
        for namespace, file in _FILES.items()
    }
