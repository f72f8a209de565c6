"""A graph's variables, and what the compiler needs to know of them. Nothing here allocates an array."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from graphc.passes.ir import dims, graph
from graphc.passes.ir.graph import Entry, Variable
from graphc.passes.model.assembly import Wanted
from graphc.passes.model.exact_ids import IdInputs
from graphc.passes.model.expand import Expander, used_only_as, with_exact_ids
from graphc.passes.model.inputs import Spec
from graphc.passes.model.keyed import key_inputs
from graphc.runtime.errors import InvalidTypeError, InvalidValueError, ShapeError
from graphc.runtime.ir.expr import FLOATS
from graphc.symbol._inference import require_known

_REQUESTS = ("write", "add", "null")


class Arguments:
    """A graph's variables, and what its operators use them for."""

    def __init__(self, outputs: Sequence[Entry]) -> None:
        self.outputs, order = tuple(outputs), graph.nodes(outputs)
        self.variables: dict[str, Variable] = graph.variables(order)
        self.auxiliary = graph.auxiliary_names(order)
        self.names = [name for name in self.variables if name not in self.auxiliary]
        self.ids = used_only_as(order, outputs, ["ids"], every_use=True)
        self.indexes = used_only_as(order, outputs, ["indexes"], every_use=False)
        self.labels = used_only_as(order, outputs, ["ids", "labels"], every_use=True) - self.ids
        self.id_inputs = IdInputs(set(), set(), set())  # which `specs` finds
        self.keys: set[str] = set()  # likewise: the variables from which a keyed table's keys come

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
        if any(v.keyed for v in self.variables.values()):
            self.keys = key_inputs(expansion.values[entry] for entry in self.outputs if entry in expansion.values)
        return {
            v.name: Spec(dims.concrete(x.shape), x.dtype, x.attrs["layout"], 0, v.location, keyed=v.keyed)
            for v, x in nodes
        }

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
