"""The manual's page of operators. Its storage rules are found by running storage inference on the records' samples."""

from __future__ import annotations

import itertools

from graphc import sym
from graphc._calling import arithmetic, calls
from graphc.passes.operators import OPERATORS, Operator
from graphc.passes.operators.parameters import REQUIRED
from graphc.passes.operators.samples import Ids, Sample
from graphc.symbol import _building

_SECTIONS = {
    "unary": "Functions of each element",
    "binary": "Functions of two operands",
    "reductions": "Reductions",
    "products": "Products",
    "contractions": "Einstein sums",
    "ordering": "Ranking and sorting",
    "sequences": "Sequences",
    "lookups": "Lookups",
    "indexing": "Indexing",
    "slicing": "Slicing and joining",
    "reshaping": "Shapes",
    "patterns": "Storage and stored values",
    "activations": "Activations and dropout",
    "normalization": "Normalization",
    "losses": "Losses",
    "sampled_losses": "Parts of the [sampled softmax](retrieval.md#the-sampled-softmax)",
    "filled": "Filled arrays",
    "sampling": "Random draws, which `sym.random` calls",
    "update_operators": "Updates",
}
_SHORT = {"default": "d", "row_sparse": "r", "csr": "c"}
_INTRODUCTION = """\
# Operators

<!-- Generated from the operators' records by `python -m tools.generate`. Do not edit. -->

Each operator is a function in `sym` and in `nd`, and again in `sym.sparse`, `nd.sparse` and `nd.op`. Those marked
with a dot are also methods of symbols and arrays. `help(sym.NAME)` gives the full text and an example.
Python's operators broadcast, and these functions take an array or a number on either side: {either_side}.

Every operator takes every storage type. The last column gives the result's storage for matrices that are dense (`d`),
row-sparse (`r`) or csr (`c`), with one letter for each input that holds values, of the first two. So `cd→d` means that
a csr and a dense input give a dense result. **Bold** marks a fallback: an input is made dense, and that is reported.
Dense inputs give a dense result unless the column says otherwise. Where parameters change the rule, the column shows
the cases that the tests use. The rules for two operands are for equal shapes: broadcasting a row or a column to a
sparse operand is native for products and quotients, and a fallback where it fills in zeros, as a sum does. The compiler
derives all of this; no operator states a rule of its own.
"""


def _rule(operator: Operator, sample: Sample) -> str:
    names = operator.input_names(operator.parse(sample.attrs), len(sample.inputs))
    specs = dict(zip(names, sample.inputs, strict=True))
    varied = [name for name in names if not isinstance(specs[name], Ids) and name not in operator.labels][:2]
    choices = [list(_SHORT)[: 3 if len(specs[name].shape) == 2 else 2] for name in varied]
    variables = {name: sym.var(name) for name in names}
    args, keywords = (tuple(variables.values()), {}) if operator.variadic else ((), variables)
    symbol = _building.run(operator, operator.name, args, {**keywords, **sample.attrs, "name": "node"})
    found = []
    for stypes in itertools.product(*choices):
        given = dict(zip(varied, stypes, strict=True))
        shapes = {name: spec.shape for name, spec in specs.items()}
        exe = symbol.simple_bind(grad_req="null", stype_dict=given, fallback="ignore", **shapes)
        result = exe.storage_types()[symbol.list_outputs()[0]]
        text = f"{''.join(_SHORT[s] for s in stypes)}→{_SHORT[result]}"
        if {*stypes, result} != {"default"}:
            found.append(f"**{text}**" if len(exe.fallback_report()) else text)
    return " ".join(found)


def _storage(operator: Operator) -> str:
    """One line for each sample whose rule is new, but none for other shapes with the same parameters."""
    if operator.on_arrays is not None:
        return "That of the weight"
    by_attrs = {(str(s.attrs), len(s.inputs)): s for s in reversed(operator.samples)}
    rules: dict[str, Sample] = {}
    for sample in operator.samples:
        if by_attrs[str(sample.attrs), len(sample.inputs)] is sample:
            rules.setdefault(_rule(operator, sample), sample)
    if len(rules) == 1:
        return next(iter(rules)) or "d"
    return "<br>".join(f"{_case(operator, sample)}: {rule or 'd'}" for rule, sample in rules.items())


def _case(operator: Operator, sample: Sample) -> str:
    optional = [name for name in operator.inputs[: len(sample.inputs)] if name in operator.optional]
    settings = [*optional, *(f"{key}={value!r}" for key, value in sample.attrs.items())]
    return f"`{', '.join(settings)}`" if settings else "by default"


def _row(operator: Operator) -> str:
    defaults = {name: p.default for name, p in operator.parameters.items() if p.default is not REQUIRED}
    defaults |= dict.fromkeys(operator.optional)
    names = list(operator.positional)
    if operator.variadic:
        names += [f"*{operator.inputs[0]}", *(name for name in operator.parameters if name not in names)]
    arguments = ", ".join(f"{name}={defaults[name]!r}" if name in defaults else name for name in names)
    call = f"`{'.' * operator.method}{calls.path_of(operator.name)}({arguments})`"
    aliases = "".join(f", `{calls.path_of(alias)}`" for alias in operator.aliases)
    summary = " ".join(operator.doc.split("\n\n")[0].split()).replace("|", "\\|").replace("*", "\\*")
    return f"| {call}{aliases} | {summary} | {_storage(operator)} |"


def page() -> str:
    lines = [_INTRODUCTION.format(either_side=", ".join(f"`{name}`" for name in arithmetic.EITHER_SIDE))]
    sections: dict[str, list[Operator]] = {module: [] for module in _SECTIONS}
    for operator in dict.fromkeys(OPERATORS.values()):
        sections.setdefault(operator.expand.__module__.rpartition(".")[2], []).append(operator)
    for module, operators in filter(lambda section: section[1], sections.items()):
        lines += [
            f"## {_SECTIONS.get(module, module.capitalize())}\n",
            "| Operator | Result | Storage |",
            "|---|---|---|",
        ]
        lines += [*map(_row, sorted(operators, key=lambda op: (op.name.startswith("_"), op.name.lower()))), ""]
    return "\n".join(lines)
