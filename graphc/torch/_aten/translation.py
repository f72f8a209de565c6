"""Walks an fx graph in order, and makes a call of graphc's graph for each of its nodes."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.multiprocessing.reductions import StorageWeakRef

from graphc.passes.ir import graph
from graphc.passes.ir.graph import Entry
from graphc.runtime.errors import Location, UnsupportedError
from graphc.torch._aten import calls
from graphc.torch._aten.aliases import Tensor, View, written_back
from graphc.torch._aten.calls import DTYPES, Number, each, location_of
from graphc.torch._aten.decompositions import decomposed
from graphc.torch._aten.operands import with_value
from graphc.torch._aten.schemas import Use, name_of, use_of

_NUMBERS = {(bool, torch.SymBool): "bool", (int, torch.SymInt): "int64", (float, torch.SymFloat): "float64"}
_DEEPEST = 6  # decompositions within decompositions


@dataclass(frozen=True)
class Translation:
    outputs: tuple[Any, ...]  # an entry for each tensor or number that is computed, and other values as they are
    written: dict[Entry, Entry]  # the last value of each input that the graph edits in place
    checks: tuple[Entry, ...]  # the graph's assertions, for `checking`


class _Site(NamedTuple):
    """The user's operator that a call works for."""

    name: str
    location: Location
    operator: str
    depth: int = 0  # of decompositions


def translate(module: fx.GraphModule, inputs: Sequence[Any]) -> Translation:
    """`inputs` has an entry for each placeholder that is a tensor, and the value of any other."""
    tensors = {x: Tensor(x) for x in inputs if isinstance(x, Entry)}
    walk = _Walk()
    results = walk.graph(module, [tensors[x] if isinstance(x, Entry) else x for x in inputs], None)
    outputs = tuple(x.entry if isinstance(x, Number) else x for x in each(_read, results))
    written = {x: tensor.read() for x, tensor in tensors.items() if tensor.read() != x}
    needed = graph.nodes([*(x for x in outputs if isinstance(x, Entry)), *written.values(), *walk.checks])
    if problems := dict.fromkeys(walk.problems[node] for node in needed if node in walk.problems):
        lines = (f"\n  {location}  {location.source}\n    {problem}" for location, problem in problems)
        raise UnsupportedError(f"graphc cannot compile these operators:{''.join(lines)}")
    return Translation(outputs, written, tuple(walk.checks))


def _read(x: Any) -> Any:
    return x.read() if isinstance(x, Tensor) else x


def _dtype_of(example: Any) -> str | None:
    if isinstance(example, torch.Tensor):
        return DTYPES.get(example.dtype)
    return next((name for types, name in _NUMBERS.items() if isinstance(example, types)), None)


def _memory_of(example: Any) -> int | None:
    is_strided = isinstance(example, torch.Tensor) and example.layout == torch.strided
    return StorageWeakRef(example.untyped_storage()).cdata if is_strided else None


def _base_of(node: fx.Node, example: Any) -> fx.Node | None:
    """The argument of which that result is a view. Whether `reshape` or `to` copies shows in PyTorch's fake tensors."""
    if (memory := _memory_of(example)) is None or node.target is torch.ops.aten.lift_fresh_copy.default:
        return None
    return next((x for x in node.all_input_nodes if _memory_of(x.meta.get("val")) == memory), None)


class _Walk:
    def __init__(self) -> None:
        self.checks: list[Entry] = []
        self.problems: dict[graph.Source, tuple[Location, str]] = {}  # they count only if their values are used
        self._names: Counter[str] = Counter()
        self._grad_enabled = True

    def graph(self, module: fx.GraphModule, inputs: Sequence[Any], within: _Site | None) -> Any:
        """The graph's outputs. `within` is the operator of which it is a decomposition."""
        placeholders = module.graph.find_nodes(op="placeholder")
        values = dict(zip(placeholders, inputs, strict=True))
        for node in module.graph.nodes:
            if node.op == "call_function":
                site = within or _Site(node.name, location_of(node), name_of(node.target))
                values[node] = self._node(node, values, site)
            elif node.op == "get_attr":
                found = operator.attrgetter(node.target)(module)
                site = within or _Site(node.name, location_of(node), "a constant")
                values[node] = self._constant(found, site) if isinstance(found, torch.Tensor) else found
        return fx.node.map_arg(module.graph.output_node().args[0], values.__getitem__)

    def _constant(self, tensor: torch.Tensor, site: _Site) -> Tensor:
        if tensor.dtype not in DTYPES or isinstance(tensor, torch._subclasses.FakeTensor):
            return Tensor(self._refused(site, "is not supported"))
        return Tensor(calls.constant(self._name(site), site.location, tensor))

    def _node(self, node: fx.Node, values: Mapping[fx.Node, Any], site: _Site) -> Any:
        args: Any = fx.node.map_arg(node.args, values.__getitem__)
        if node.target is operator.getitem:
            return args[0][args[1]]
        if node.target is torch.ops.aten._assert_tensor_metadata.default:  # dtypes are fixed at capture
            return None
        if node.target is torch._C._set_grad_enabled:
            self._grad_enabled = args[0]
            return None
        if node.target is torch.ops.higher_order.wrap_with_set_grad_enabled:
            before, self._grad_enabled = self._grad_enabled, args[0]
            results = self.graph(args[1], args[2:], None)
            self._grad_enabled = before
            return results
        example = node.meta.get("val")
        several = isinstance(example, list | tuple)
        examples: list[Any] = list(example) if several else [example]  # type: ignore[arg-type]
        use = use_of(node, _dtype_of(examples[0]) if examples else None)
        if (problem := _unsupported(examples)) is None and use.rule is None:
            if site.depth < _DEEPEST and (module := decomposed(node)) is not None:
                inputs = [values[x] for x in node.all_input_nodes]
                return self.graph(module, inputs, site._replace(depth=site.depth + 1))
            problem = "is not supported"
        if problem:
            results = self._refusals(node, values, site, problem, len(examples))
        else:
            results = self._applied(node, use, values, site, examples)
        return results if several else results[0]

    def _applied(
        self, node: fx.Node, use: Use, values: Mapping[fx.Node, Any], site: _Site, examples: list[Any]
    ) -> list:
        rule, detached = use.rule, not self._grad_enabled
        assert rule is not None
        if rule.is_identity(use.args):
            return [values[use.args[0]]]
        given, states = examples[: rule.results], [use.args[k] for k in rule.writes(use.args)]
        dtypes = [_dtype_of(x) for x in (*given, *(state.meta["val"] for state in states))]
        read = {x: each(_read, values[x]) for x in node.all_input_nodes}

        def make(changed: Mapping[fx.Node, Entry]) -> list[Entry]:
            current: dict[fx.Node, Any] = read | dict(changed)
            args, kwargs = fx.node.map_arg((use.args, use.kwargs), current.__getitem__)
            name = self._name(site)
            extra = {graph.IN_BODY: "True"} if graph.IN_BODY in node.meta else {}
            return calls.call(name, site.location, site.operator, rule.expand, args, kwargs, dtypes, detached, extra)

        def result(k: int, example: Any) -> Tensor | Number:
            if not isinstance(example, torch.Tensor):
                return Number(entries[k])
            if (base := _base_of(node, example)) is None:
                return Tensor(entries[k])
            return View(entries[k], values[base], lambda current: make({base: current})[k])

        entries = make({})
        for state, entry in zip(states, entries[len(given) :], strict=True):
            self._write(values[state], entry, site, tracked=False)
        if use.edited:
            for target, entry in zip(use.edited, entries, strict=False):
                self._write(values[target], entry, site, tracked=self._grad_enabled)
            return [values[target] for target in use.edited]
        if given and given[0] is None:
            self.checks.append(entries[0])
        others = (Tensor(self._refused(site, "is supported only for its first result")) for _ in examples[len(given) :])
        return [*(result(k, example) for k, example in enumerate(given)), *others]

    def _write(self, tensor: Tensor, value: Entry, site: _Site, tracked: bool) -> None:
        def made_by(function: Any, *args: Entry) -> Entry:
            return calls.call(self._name(site), site.location, site.operator, function, args)[0]

        value = value if tracked else made_by(with_value, tensor.read(), value)
        tensor.write(value, lambda *args: made_by(written_back, *args))

    def _refusals(self, node: fx.Node, values: Mapping[fx.Node, Any], site: _Site, problem: str, count: int) -> list:
        """Stand-ins for the results of a node that cannot be compiled, and for whatever it may edit."""
        known = [values[x] for x in node.all_input_nodes]
        inputs = [x.entry if isinstance(x, Number) else x.read() for x in known if isinstance(x, Tensor | Number)]
        refused, schema = self._refused(site, problem, inputs), getattr(node.target, "_schema", None)
        if schema is None or schema.is_mutable or not schema.returns:  # it may have effects, so it is always needed
            self.checks.append(refused)
        return [Tensor(refused) for _ in range(count)]

    def _refused(self, site: _Site, problem: str, inputs: Sequence[Entry] = ()) -> Entry:
        [entry] = calls.call(self._name(site), site.location, site.operator, UnsupportedError, inputs)
        self.problems[entry.node] = site.location, f"{site.operator} {problem}."
        return entry

    def _name(self, site: _Site) -> str:
        self._names[site.name] += 1
        return site.name if self._names[site.name] == 1 else f"{site.name}.{self._names[site.name]}"


def _unsupported(examples: Sequence[Any]) -> str | None:
    for x in examples:
        if isinstance(x, torch.Tensor) and x.dtype not in DTYPES:
            return f"gives {x.dtype}, and graphc computes in {', '.join(DTYPES.values())}"
        if isinstance(x, torch.Tensor) and x.device.type != "cpu":
            return f"gives a tensor on {x.device}, and graphc runs on the CPU"
    return None
