"""The modules that hold the same parameters, and the arrays that `get_params` lends out."""

from __future__ import annotations

import os
import threading
import weakref
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from graphc._provenance import Loan, Provenance
from graphc.runtime.errors import InvalidValueError
from graphc.runtime.keyed.store import holding
from graphc.runtime.process.forking import new_lock


class Sharing:
    """One `Model`, and those that were bound with it as their `shared_module`."""

    def __init__(self) -> None:
        self.models = weakref.WeakSet[Any]()
        self.steps = 0  # that any of them has taken
        self.assignments = Counter[str]()  # of other values to each parameter
        self._entrance = new_lock()
        self._predictions: dict[tuple[int, int], threading.RLock] = {}  # by process and thread; held until it ends

    @contextmanager
    def predicting(self) -> Iterator[None]:
        """Around a prediction of several batches, which `replacing` does not come between. Many may run at once."""
        if (thread := (os.getpid(), threading.get_ident())) in self._predictions:
            yield
            return
        with (lock := threading.RLock()):  # a fork need not wait for it, and the child passes it over
            try:
                with self._entrance:
                    self._predictions[thread] = lock
                yield
            finally:
                self._predictions.pop(thread, None)

    @contextmanager
    def replacing(self) -> Iterator[None]:
        """As `between_steps`, and also between whole predictions."""
        with self._entrance:
            for (process, _), lock in self._predictions.copy().items():
                if process == os.getpid():
                    lock.acquire()
                    lock.release()
            with self.between_steps():
                yield

    @contextmanager
    def between_steps(self) -> Iterator[None]:
        """Wait for the step that is under way, and keep the next one waiting. The locks go in a step's own order."""
        models = sorted(self.models, key=id)
        with ExitStack() as held:
            for model in models:
                held.enter_context(model.lock)
            for model in models:
                if model.binding is not None:
                    held.enter_context(model.binding.function.lock)
            with holding(getattr(x, "_store", x) for model in models for x in model.parameters.values()):
                yield

    def lent(self, name: str, array: Any, provenance: Provenance) -> Any:
        """The same memory, in an array that remembers when it was handed out."""
        same = object.__new__(type(array))
        vars(same).update(vars(array), _provenance=provenance, _loan=Loan(self, self._version(name)))
        return same

    def _version(self, name: str) -> tuple[int, int]:
        return self.steps, self.assignments[name]

    def is_current(self, name: str, value: Any, own: Any) -> bool:
        """Whether `value` is the parameter itself, and the module has not changed it since handing it out."""
        loan = getattr(value, "_loan", None)
        return _is_same(value, own) and (loan is None or loan == (self, self._version(name)))

    def require_copies(self, given: Mapping[str, Any], parameters: Mapping[str, Any]) -> None:
        """Whoever gives back arrays that were lent out before a change expects their old values, which are gone."""
        for name, value in given.items():
            if _is_same(value, own := parameters.get(name)) and not self.is_current(name, value, own):
                raise InvalidValueError(
                    f"the value for {name!r} is the module's own array, which has changed since get_params() returned "
                    "it, so it would restore nothing. To keep values, copy them: copy.deepcopy(module.get_params())."
                )

    def count_assignments(self, given: Mapping[str, Any], parameters: Mapping[str, Any]) -> None:
        self.assignments.update(name for name, own in parameters.items() if not _is_same(given.get(name), own))


def _is_same(value: Any, own: Any) -> bool:
    return hasattr(value, "_store") and value._store is getattr(own, "_store", None)
