"""Resolves the arguments of a binding into what the compiler needs, without allocating anything."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from graphc._running import policies
from graphc.optimizer import Optimizer
from graphc.passes.ir import dims, graph
from graphc.passes.ir.graph import Entry, Variable
from graphc.passes.ir.nodes import Node
from graphc.passes.model import assembly
from graphc.passes.model.assembly import Model, Request, Wanted
from graphc.passes.model.exact_ids import IdInputs
from graphc.passes.model.expand import Expander, used_only_as, with_exact_ids
from graphc.passes.model.update import Rule
from graphc.passes.pipeline import Plan, Roots
from graphc.passes.trace import Spec, Traced, trace
from graphc.runtime.errors import InvalidTypeError, InvalidValueError, ShapeError
from graphc.runtime.ir.expr import FLOATS
from graphc.symbol._inference import require_known

_REQUESTS = ("write", "add", "null")


class Arguments:
    """A symbol's variables, and what its operators use them for."""

    def __init__(self, outputs: Sequence[Entry]) -> None:
        self.outputs, order = tuple(outputs), graph.nodes(outputs)
        self.variables: dict[str, Variable] = graph.variables(order)
        self.auxiliary = graph.auxiliary_names(order)
        self.names = [name for name in self.variables if name not in self.auxiliary]
        self.ids = used_only_as(order, outputs, ["ids"], every_use=True)
        self.labels = used_only_as(order, outputs, ["ids", "labels"], every_use=True) - self.ids
        self.id_inputs = IdInputs(set(), set(), set())  # which `specs` finds

    def by_name(self, given: Any, what: str, names: Sequence[str] | None = None) -> dict[str, Any]:
        """A list in the order of the arguments, or a dict, as a dict."""
        names = self.names if names is None else names
        if isinstance(given, Mapping):
            require_known(given, names, what)
            return dict(given)
        if given is not None and not isinstance(given, list | tuple):
            raise InvalidTypeError(f"{what} is of type {type(given).__name__}; expected a list or a dict")
        if given is not None and len(given) != len(names):
            raise InvalidValueError(f"{what} has {len(given)} entries, for the {len(names)} of {', '.join(names)}")
        return dict(zip(names, given or (), strict=False))

    def specs(
        self, shapes: Mapping[str, tuple[int, ...]], dtypes: Mapping[str, str], layouts: Mapping[str, str]
    ) -> dict[str, Spec]:
        expander = Expander(self.outputs, shapes=shapes, dtypes=dtypes, layouts=layouts)
        expansion, self.id_inputs = with_exact_ids(expander, lambda e: e.expand(False))
        found = expansion.variables
        if missing := [v for name, v in self.variables.items() if name not in found]:
            listed = ", ".join(f"{v.name!r} ({v.location})" for v in missing[:10])
            raise ShapeError(
                f"missing input: no shape is given or can be inferred for {listed}. Pass {missing[0].name}=(...)."
            )
        nodes = ((v, found[name]) for name, v in self.variables.items())
        return {v.name: Spec(dims.concrete(x.shape), x.dtype, x.attrs["layout"], 0, v.location) for v, x in nodes}

    def requests(self, grad_req: Any, specs: Mapping[str, Spec], skipped: set[str]) -> dict[str, str]:
        """`write` or `add` for each argument whose gradient is wanted. A blanket string passes over `skipped`."""
        blanket = grad_req if isinstance(grad_req, str) else "null"
        named = {} if isinstance(grad_req, str) else self.by_name(grad_req, "grad_req")
        found = {}
        for name in self.names:
            own = named.get(name, self.variables[name].grad_req)
            for request in (own or "null", blanket):
                if request not in _REQUESTS:
                    raise InvalidValueError(f"grad_req of {name!r} is {request!r}; expected 'write', 'add' or 'null'")
            if name in self.id_inputs.whole:  # its gradient would be zero
                continue
            whole_numbers = name in self.ids or specs[name].dtype not in FLOATS
            if whole_numbers and own not in (None, "null"):
                kind = "ids" if name in self.ids else f"{specs[name].dtype} values, like ids,"
                where = self.variables[name].location
                raise InvalidValueError(f"grad_req of {name!r} ({where}) is {own!r}, but {kind} have no gradient")
            found[name] = own or ("null" if whole_numbers or name in self.labels or name in skipped else blanket)
        return {name: request for name, request in found.items() if request != "null"}

    def wanted(self, name: str, request: str, spec: Spec, stype: str | None = None) -> Wanted:
        stype = stype or self.variables[name].grad_stype
        if stype == "csr" and len(spec.shape) != 2:
            raise ShapeError(f"the gradient of {name!r} has shape {spec.shape}, and cannot be csr")
        return Wanted(request == "add", stype, stored_only=self.variables[name].grad_stype == stype == spec.layout)


@dataclass(frozen=True)
class Compiled:
    request: Request
    traced: Traced
    model: Model


@dataclass(frozen=True)
class Setup:
    """`data` names the arguments that change from call to call; the optimizer trains those in `wanted`."""

    arguments: Arguments
    specs: dict[str, Spec]
    wanted: dict[str, Wanted]
    data: frozenset[str]
    policy: str
    optimizer: Optimizer | None = None
    table_scans: str = "report"

    def enforce(self, plan: Plan) -> None:
        """Apply the binding's policies to the fallbacks and table scans of one of its programs."""
        policies.enforce(plan.fallbacks, self.policy)
        policies.enforce_scans(plan.scans, self.table_scans)

    def rows_held(self, name: str) -> tuple[int, int, tuple[int, ...]]:
        """Of an array: the first row that this process holds, the step to the next, and the whole shape."""
        return 0, 1, self.specs[name].shape

    def rules(self) -> dict[str, Rule]:
        if self.optimizer is None:
            return {}
        variables = self.arguments.variables
        return {
            name: self.optimizer._rule(name, variables[name].lr_mult, variables[name].wd_mult) for name in self.wanted
        }

    def compile(self, request: Request, specs: Mapping[str, Spec] | None = None) -> Compiled:
        models = []

        def build(variables: dict[str, Node]) -> Roots:
            models.append(
                assembly.assemble(request, variables, request.rules or (self.rules() if request.lagging else {}))
            )
            return models[-1].roots

        traced = trace(specs or self.specs, lambda variables: assembly.probe(request, variables), build)
        return Compiled(request, traced, models[-1])

    def step_request(self, lagging: frozenset[str] = frozenset(), exported: frozenset[str] = frozenset()) -> Request:
        assert self.optimizer is not None
        clip = self.optimizer.clip_global_norm
        return Request(self.arguments.outputs, True, self.wanted, (), self.rules(), clip, lagging, exported)

    def main(self) -> Compiled:
        """The program that the binding is for: a step if there is an optimizer, else forward and backward."""
        if self.optimizer is None:
            return self.compile(Request(self.arguments.outputs, bool(self.wanted), self.wanted))
        compiled = self.compile(self.step_request())
        lagging = frozenset(compiled.model.could_lag)
        return self.compile(self.step_request(lagging)) if lagging else compiled
