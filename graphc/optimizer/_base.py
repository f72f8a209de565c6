"""What all optimizers share: their options, their step counts, and the tracing of a rule."""

from __future__ import annotations

import inspect
import math
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from numbers import Real
from typing import Any, ClassVar, TypeVar

from graphc import symbol as sym
from graphc._engine.compiled import Compiled
from graphc._running import policies
from graphc.ndarray._convert import wrap
from graphc.optimizer._apply import REFUSAL, apply, new_states
from graphc.passes.ir import graph
from graphc.passes.ir.nodes import Node, Origin
from graphc.passes.model.expand import Expander
from graphc.passes.model.update import Rule
from graphc.runtime.errors import FormatError, InvalidTypeError, InvalidValueError, suggestion

_FORMAT = 1  # of pickles
_registry: dict[str, type[Optimizer]] = {}
# A compiled step reads these on every call. A change to any other attribute has the rule traced again.
_READ_EACH_STEP = frozenset({"lr", "learning_rate", "lr_scheduler", "rescale_grad", "num_update", "num_skipped", "wd"})
Kind = TypeVar("Kind", bound="type[Optimizer]")


def number(name: str, value: Any, low: float = 0, high: float = math.inf) -> float:
    """An option that has to lie in [low, high)."""
    if not isinstance(value, Real):
        raise InvalidTypeError(f"{name} is {value!r}; expected a number")
    if not low <= float(value) < high:
        raise InvalidValueError(f"{name} is {value!r}; expected a number in [{low}, {high})")
    return float(value)


def _limit(name: str, value: Any) -> float | None:
    """A clipping limit. MXNet spells "none" as zero or a negative number, too."""
    return None if value is None or value == math.inf or number(name, value, -math.inf) <= 0 else float(value)


class Optimizer:
    """The base of the optimizers. A subclass names its `states` and writes its `rule`.

    The gradient is multiplied by `rescale_grad` and clipped to `clip_gradient` before the rule sees it. A compiled
    step first scales all gradients to a joint norm of at most `clip_global_norm`. With `lazy_update=True` only the
    rows that a sparse gradient stores change; with False the result is the dense one; None is lazy exactly for a
    row_sparse weight. A step that would write a NaN or an infinity is an "error", or is left out and counted in
    `num_skipped`, if `not_finite` says so or says "skip".
    """

    states: tuple[str, ...] = ()  # arrays of the weight's shape, which start at zero
    row_states: tuple[str, ...] = ()  # those of `states` that have one number for each row
    _default_learning_rate: ClassVar[float] = 0.01
    _decays_gradient: ClassVar[bool] = False  # wd * weight joins the gradient before clipping
    _clip_epsilon: ClassVar[float] = 0.0  # added to the norm that `clip_global_norm` limits
    _more_settings: tuple[str, ...] = ()  # numbers that `_write_settings` writes after the usual four
    _version = num_skipped = 0
    not_finite: str | None = None  # for a pickle that has none

    def __init__(
        self,
        *,
        learning_rate: float | None = None,
        wd: float = 0.0,
        rescale_grad: float = 1.0,
        clip_gradient: float | None = None,
        clip_global_norm: float | None = None,
        lazy_update: bool | None = None,
        lr_scheduler: Callable[[int], float] | None = None,
        begin_num_update: int = 0,
        param_idx2name: Mapping[Any, str] | None = None,
        sym: Any = None,
        multi_precision: bool = False,
        not_finite: str | None = None,
        **unknown: Any,
    ) -> None:
        for name in unknown:
            known = {p for c in type(self).__mro__[:-1] for p in inspect.signature(c.__init__).parameters}  # type: ignore[misc]
            raise InvalidTypeError(
                f"{type(self).__name__}: unknown argument {name!r}.{suggestion(name, sorted(known))}"
            )
        if lazy_update not in (None, True, False):
            raise InvalidValueError(f"lazy_update is {lazy_update!r}; expected True, False or None")
        if lr_scheduler is not None and not callable(lr_scheduler):
            raise InvalidTypeError(f"lr_scheduler is {lr_scheduler!r}; expected a function of the step's number")
        if not isinstance(param_idx2name, Mapping | None):
            raise InvalidTypeError(f"param_idx2name is {param_idx2name!r:.80}; expected a dict from indices to names")
        if sym is not None and not hasattr(sym, "_entries"):
            raise InvalidTypeError(f"sym is {sym!r:.80}; expected a symbol")
        self.lr = self._default_learning_rate if learning_rate is None else number("learning_rate", learning_rate)
        self.lr_scheduler = lr_scheduler
        if learning_rate is not None and hasattr(lr_scheduler, "base_lr"):
            lr_scheduler.base_lr = self.lr  # type: ignore[union-attr]
        self.wd, self.rescale_grad = wd, rescale_grad
        self.clip_gradient, self.clip_global_norm = clip_gradient, clip_global_norm
        self.lazy_update, self.not_finite = lazy_update, not_finite
        self.begin_num_update = self.num_update = int(number("begin_num_update", begin_num_update))
        self.idx2name: dict[Hashable, str] = dict(param_idx2name or {})
        variables = graph.variables(graph.nodes(sym._entries)).values() if sym is not None else ()
        self._lr_defaults = {v.name: v.lr_mult for v in variables if v.lr_mult is not None}
        self._wd_defaults = {name: 0.0 for name in self.idx2name.values() if not name.endswith(("_weight", "_gamma"))}
        self._wd_defaults |= {v.name: v.wd_mult for v in variables if v.wd_mult is not None}
        self.set_lr_mult({})
        self.set_wd_mult({})
        self._counts: dict[Hashable, int] = {}
        self._appliers: dict[Hashable, Compiled] = {}

    def __new__(cls, *positional: Any, **options: Any) -> Any:
        if positional and cls.__init__.__module__.startswith("graphc."):
            raise InvalidTypeError(
                f"{cls.__name__} takes keyword arguments only, as in {cls.__name__}(learning_rate=0.01)"
            )
        return super().__new__(cls)

    def rule(self, weight: Any, grad: Any, *states: Any, lr: Any, wd: Any, t: Any) -> Any:
        """The new weight and states, from some rows of each, as symbols. `t` is the step's number, from 1.

        It is called once, to be compiled. `wd` is the number 0.0 when there is no decay.
        """
        raise InvalidTypeError(f"{type(self).__name__} has to define rule(self, weight, grad, *states, lr, wd, t)")

    @property
    def learning_rate(self) -> float:
        """The present learning rate, which comes from the schedule if there is one."""
        return self.lr if self.lr_scheduler is None else self.lr_scheduler(self.num_update)

    @learning_rate.setter
    def learning_rate(self, value: float) -> None:
        self.set_learning_rate(value)

    def set_learning_rate(self, lr: float) -> None:
        """Set the learning rate for the steps to come. It is an error with a schedule."""
        if self.lr_scheduler is not None:
            raise InvalidValueError("the learning rate comes from lr_scheduler, and cannot also be set")
        self.lr = number("learning_rate", lr)

    def set_lr_mult(self, args_lr_mult: Mapping[Any, float]) -> None:
        """Multiply the learning rate of some parameters, given by name or index."""
        self.lr_mult: dict[Any, float] = {
            **self._lr_defaults,
            **{k: number("lr_mult", v) for k, v in args_lr_mult.items()},
        }

    def set_wd_mult(self, args_wd_mult: Mapping[Any, float]) -> None:
        """Multiply the weight decay of some parameters, given by name or index."""
        self.wd_mult: dict[Any, float] = {
            **self._wd_defaults,
            **{k: number("wd_mult", v) for k, v in args_wd_mult.items()},
        }

    def create_state(self, index: Hashable, weight: Any) -> Any:
        """Zeros in the weight's storage type: None, one array, or a tuple, as there are states."""
        if getattr(weight, "stype", None) == "csr":
            policies.report_conversion("update", weight._store, "an update can add values anywhere in a csr weight")
            weight = weight.tostype("default")
        made = [wrap(store) for store in new_states(self, weight)]
        return tuple(made) if len(made) > 1 else next(iter(made), None)

    def update(self, index: Hashable, weight: Any, grad: Any, state: Any) -> None:
        """Take one step for one parameter, in place."""
        if getattr(weight, "stype", None) == "csr":  # its pattern may grow, so it is updated as a dense array
            dense = weight.tostype("default")
            Optimizer.update(self, index, dense, grad, state)
            dense.copyto(weight)
            return
        if self.clip_global_norm is not None:
            raise InvalidValueError(REFUSAL)
        apply(self._appliers, [(weakref.proxy(self), index, weight, grad, state)])

    # What MXNet gives a subclass that writes its own `update`.

    @staticmethod
    def register(kind: Kind) -> Kind:
        """The function `register`."""
        return register(kind)

    def _update_count(self, index: Hashable) -> None:
        self._counts[index] = self._counts.get(index, self.begin_num_update) + 1
        self._took_step(self._counts[index])

    @property
    def _index_update_count(self) -> dict[Hashable, int]:
        return self._counts

    def _get_lr(self, index: Hashable) -> float:
        return self.learning_rate * self.lr_mult.get(index, self.lr_mult.get(self.idx2name.get(index), 1.0))

    def _get_wd(self, index: Hashable) -> float:
        return self.wd * self.wd_mult.get(index, self.wd_mult.get(self.idx2name.get(index), 1.0))

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("lr", "wd", "rescale_grad"):
            value = number(name, value, -math.inf if name == "rescale_grad" else 0)
        elif name in ("clip_gradient", "clip_global_norm"):
            value = _limit(name, value)
        elif name == "not_finite" and value not in (None, "error", "skip"):
            raise InvalidValueError(f"not_finite is {value!r}; expected 'error' or 'skip'")
        if type(value) is float and type(old := vars(self).get(name)) is float and old == value:
            return
        if name not in _READ_EACH_STEP or (name == "wd" and bool(value) != bool(getattr(self, "wd", 0))):
            object.__setattr__(self, "_version", self._version + 1)
        object.__setattr__(self, name, value)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_appliers": {}, "_format": _FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if (found := state.get("_format")) != _FORMAT:
            raise FormatError(f"the pickled optimizer has format version {found!r}, and this graphc reads {_FORMAT}")
        vars(self).update(state)

    def _has_rule(self) -> bool:
        """Whether its step can be compiled, as it cannot if a subclass overrides `update`."""
        return type(self).update is Optimizer.update

    def _signature(self) -> tuple:
        """Equal for as long as compiled updates stay right."""
        if not self.lr_mult and not self.wd_mult:
            return (self._version,)
        return self._version, *self.lr_mult.items(), None, *self.wd_mult.items()

    def _write_settings(self, settings: Any, step: int) -> None:
        """Fill in `update.SETTINGS` for a parameter's step of that number."""
        lr = self.lr if self.lr_scheduler is None else self.lr_scheduler(max(step, self.num_update))
        if type(lr) is not float or not 0 <= lr < math.inf:
            lr = number("the learning rate", lr)
        settings[0], settings[1], settings[2], settings[3] = lr, self.wd, self.rescale_grad, step

    def _took_step(self, step: int) -> None:
        if step > self.num_update:
            object.__setattr__(self, "num_update", step)

    def _multipliers(self, key: Any, lr_mult: float | None, wd_mult: float | None) -> tuple[float, float]:
        """Those of one parameter. Any that are set on the optimizer win over those given, the variable's."""
        name = self.idx2name.get(key, key)
        lr_mult = self.lr_mult.get(key, self.lr_mult.get(name, 1.0 if lr_mult is None else lr_mult))
        wd_mult = self.wd_mult.get(key, self.wd_mult.get(name, 1.0 if wd_mult is None else wd_mult))
        return number("lr_mult", lr_mult, -math.inf), number("wd_mult", wd_mult, -math.inf)

    def _rule(self, key: Any, lr_mult: float | None = None, wd_mult: float | None = None) -> Rule:
        """The rule for one parameter, and for all that have the same `_multipliers`."""
        lr_mult, wd_mult = self._multipliers(key, lr_mult, wd_mult)
        title, states = type(self).__name__, tuple(self.states)
        if len({*states, "weight", "grad", "lr", "wd", "t"}) != len(states) + 5 or not set(self.row_states) <= set(
            states
        ):
            raise InvalidValueError(f"{title}.states needs names of its own, among which are its row_states")
        weight, grad, lr, t = map(sym.Variable, ("weight", "grad", "lr", "t"))
        wd = sym.Variable("wd") if self.wd and wd_mult else 0.0
        if self._decays_gradient:
            grad = decayed(grad, wd, weight)
        if self.clip_gradient is not None:
            grad = sym.clip(grad, -self.clip_gradient, self.clip_gradient)
        result = self.rule(weight, grad, *map(sym.Variable, states), lr=lr, wd=wd, t=t)
        new = list(result) if isinstance(result, tuple | list) else [result]
        if len(new) != 1 + len(states) or not all(isinstance(s, sym.Symbol) for s in new):
            raise InvalidTypeError(f"{title}.rule has to return symbols for {', '.join(('weight', *states))}")
        entries = [s._entries[0] for s in new]

        def expand(inputs: Mapping[str, Node], origin: Origin) -> Sequence[Node]:
            values = Expander(entries, given=inputs, origin=origin).expand(training=True).values
            if any(entry not in values for entry in entries):
                raise InvalidValueError(f"{title}.rule uses a variable that is not one of its arguments")
            return [values[entry] for entry in entries]

        author = next(c for c in type(self).__mro__ if "rule" in vars(c))  # a new `rule` inherits no closed form
        missed = vars(author).get("_missed", Optimizer._missed)(self, isinstance(wd, sym.Symbol))
        return Rule(title, expand, states, tuple(self.row_states), self.lazy_update, lr_mult, wd_mult, missed)

    def _missed(self, decays: bool) -> Any:
        """The `Rule.missed` of this class's own `rule`."""
        return None


def decayed(x: Any, wd: Any, weight: Any, lr: Any = None) -> Any:
    """`x + lr * wd * weight`, which without weight decay costs nothing."""
    if not isinstance(wd, sym.Symbol):
        return x
    return x + (wd if lr is None else lr * wd) * weight


def register(kind: Kind) -> Kind:
    """Let `create` make this class from its name."""
    _registry[kind.__name__.lower()] = kind
    return kind


def create(name: str, **options: Any) -> Optimizer:
    """The optimizer of that name, in any case: "sgd", "adagrad", "groupadagrad", "rmsprop", "adam", "adamw", "ftrl"."""
    if not isinstance(name, str) or name.lower() not in _registry:
        hint = suggestion(str(name).lower(), _registry)
        raise InvalidValueError(f"there is no optimizer {name!r}.{hint} There are {', '.join(_registry)}.")
    return _registry[name.lower()](**options)
