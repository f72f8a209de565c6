"""Says why a value has its storage type, as a chain of the user's nodes that leads back to the cause."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from graphc._running.report import printable, source_line
from graphc.passes.ir.nodes import Node, Origin, ordered
from graphc.passes.model.assembly import Model, Wanted, grad_name
from graphc.runtime.process.forking import cached_property

_LONGEST = 8  # links; the middle of a longer chain is left out


class Link(NamedTuple):
    sentence: str
    origin: Origin

    @property
    def place(self) -> str:
        return f"{self.origin.location}  {source_line(self.origin.location)}".rstrip()

    def __str__(self) -> str:
        return f"{printable(self.sentence)}.\n    {printable(self.place)}"


class Use(NamedTuple):
    """One term of a gradient's sum, and the nodes that it passes through on its way there, the nearest first."""

    term: Node
    path: tuple[Origin, ...]


def spoken(stype: str) -> str:
    return "dense" if stype == "default" else stype


def _line(origin: Origin) -> str:
    return f"line {origin.location.line}" if origin.location.line else origin.name


def _is_sum(node: Node) -> bool:
    function = node.attrs.get("function")
    adds = function is not None and function.op == "add" and all(a.op == "arg" for a in function.args)
    return adds and node.origin.phase == "backward" and all(x.shape == node.shape for x in node.inputs)


def _passed_on(node: Node) -> Node | None:
    """The gradient of the same size whose storage a node of the backward pass only hands on."""
    if node.origin.phase != "backward":
        return None
    if node.op in ("reshape", "transpose"):
        return node.inputs[0]
    if node.op != "map" or not node.inputs:
        return None
    lead = 0 if len(node.inputs) == 1 else node.attrs["pattern_of"]
    return node.inputs[lead] if lead is not None and node.inputs[lead].shape == node.shape else None


def _dense_use(term: Node, subject: str) -> str:
    """What the forward pass does with a value to give it this dense term."""
    if term.op == "matmul":
        return f"uses {subject} in a dense product"
    if term.op == "convert":
        return f"asks for a dense gradient of {subject}"
    return f"reads every element of {subject}" if term.inputs else f"makes all of {subject} an output"


class Chains:
    def __init__(self, model: Model, wanted: Mapping[str, Wanted]) -> None:
        self.named, self.storages, self.wanted = model.named, model.storages, wanted

    @cached_property
    def _names(self) -> dict[tuple[Node, str], str]:
        """A node may stand for several values, so it is named together with the user's node that it works for."""
        return {(node, node.origin.name): name for name, node in reversed(self.named.items())}

    @cached_property
    def _distances(self) -> dict[Node, tuple[int, int]]:
        """What each node's causes lead back to (0 a fallback, 1 another sparse value, 2 neither), and how far."""
        found: dict[Node, tuple[int, int]] = {}
        for node in ordered(self.named.values()):
            storage = self.storages[node]
            own = 0 if storage.densifies else 1 if storage.layout != "dense" else 2
            rank, far = min((found[node.inputs[k]] for k in storage.causes), default=(2, -1))
            found[node] = (own, 0) if own < rank else (rank, far + 1)
        return found

    def why(self, name: str) -> list[Link]:
        found = self._gradient(name) if name.startswith("grad(") else self._value(name, self.named[name])
        links = list(dict.fromkeys(found))
        if len(links) > _LONGEST:
            links[2:-4] = [Link(f"And so on, through {len(links) - 6} more nodes", links[2].origin)]
        return links

    def _cause(self, node: Node) -> Node | None:
        causes = (node.inputs[k] for k in self.storages[node].causes)
        return min(causes, key=self._distances.__getitem__, default=None)

    def _value(self, name: str, start: Node) -> Iterator[Link]:
        """A link for each of the user's nodes. Of its core nodes, the last one that changes the storage speaks."""
        node: Node | None = start
        while node is not None:
            first, deciding = node, None
            while node is not None and node.origin == first.origin:
                last, node = node, self._cause(node)
                changes = node is None or self.storages[node].stype != self.storages[last].stype
                deciding = deciding or (last if changes else None)
            storage = self.storages[deciding or last]
            if first is not start:
                if (first, first.origin.name) not in self._names and deciding is None:
                    continue  # the compiler's own value, such as a transposed factor, that only hands a type on
                name = self._names.get((first, first.origin.name), f"A value inside {first.origin.name}")
            fallback = ", which is a fallback" if storage.densifies else ""
            at = f", in {first.origin.name}," if first.origin.phase == "backward" else ""
            stype = spoken(self.storages[first].stype)
            yield Link(f"{name} is {stype} because{at} {storage.why}{fallback}", first.origin)

    def uses(self, gradient: Node) -> list[Use]:
        """The terms of a gradient, followed for as long as they are dense and only handed on."""
        found, seen, todo = [], set(), [Use(gradient, ())]
        while todo:
            node, path = use = todo.pop()
            if node in seen:
                continue
            seen.add(node)
            source = _passed_on(node) if self.storages[node].layout == "dense" else None
            if _is_sum(node):
                todo += [Use(x, path) for x in node.inputs]
            elif source is not None:
                todo.append(Use(source, (*path, node.origin)))
            elif not (node.op == "variable" and node.attrs["name"].startswith("grad(")):  # the sum of grad_req="add"
                found.append(use)
        return found

    def dense_uses(self, name: str) -> tuple[list[Link], bool]:
        """What makes the gradient of `name` dense, and whether some other use gives it a sparse term."""
        gradient = self.named[grad_name(name)]
        pinned = name in self.wanted and self.wanted[name].stype is not None
        if pinned and gradient.op == "convert":
            gradient = gradient.inputs[0]
        uses = self.uses(gradient)
        dense = [use for use in uses if self.storages[use.term].layout == "dense"]
        mixed = len(dense) < len(uses)
        links = []
        for term, path in dense:
            if not term.inputs and term.origin.op == "Variable":
                links.append(Link("no output has a gradient with respect to it", term.origin))
                continue
            between = list(dict.fromkeys(o.name for o in path if o.name != term.origin.name))
            route = ", then ".join([*(between if len(between) < 4 else [between[0], "others"]), term.origin.name])
            links.append(Link(f"{_line(term.origin)} {'also ' * mixed}{_dense_use(term, name)} ({route})", term.origin))
        return list(dict.fromkeys(links)), mixed

    def _gradient(self, full_name: str) -> Iterator[Link]:
        name, node = full_name[len("grad(") : -1], self.named[full_name]
        stype = self.storages[node].stype
        if name in self.wanted and self.wanted[name].stype:
            asked = f"{full_name} is {spoken(stype)} because its grad_stype, or its array in args_grad, says so"
            yield Link(asked, self.named[name].origin)
            if node.op == "convert":
                node, full_name = node.inputs[0], f"Left to itself, {full_name}"
                stype = self.storages[node].stype
        if stype == "default":
            for k, link in enumerate(self.dense_uses(name)[0]):
                start = "It is also dense" if k else f"{full_name} is dense"
                yield Link(f"{start} because {link.sentence}", link.origin)
            return
        for k, use in enumerate(self.uses(node)):
            yield from self._value("Another of its terms" if k else full_name, use.term)
