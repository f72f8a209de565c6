"""The reports that every front end gives of its compiled function."""

from __future__ import annotations

from typing import Any

from graphc._engine.compiled import Compiled
from graphc._engine.not_finite import NotFinite
from graphc._explain.describe import explain
from graphc._explain.explanation import Explanation
from graphc._explain.profile import Profile, measure
from graphc._running.report import FallbackReport


class Described:
    def _described(self, /, *args: Any, **keywords: Any) -> Compiled:
        """The function that those arguments ask about, with its stores."""
        raise NotImplementedError

    def storage_types(self, /, *args: Any, **keywords: Any) -> dict[str, str]:
        """The storage type of each argument, of each result as `NAME_output`, and of each gradient as `grad(NAME)`."""
        return self._described(*args, **keywords).storage_types()

    def fallback_report(self, /, *args: Any, **keywords: Any) -> FallbackReport:
        """Where a sparse value becomes dense or a table is swept: what it costs, why, and what to do."""
        return self._described(*args, **keywords).report()

    def explain(self, /, *args: Any, **keywords: Any) -> Explanation:
        """What the compiler decided: every value's storage and bytes, and the kernels."""
        return explain(self._described(*args, **keywords))

    def profile(self, /, *args: Any, **keywords: Any) -> Profile:
        """Each kernel's time and bytes moved. The weights and states stay as they were."""
        return measure(self._described(*args, **keywords), {})

    def find_not_finite(self, /, *args: Any, **keywords: Any) -> NotFinite | None:
        """Where a NaN or an infinity in the outputs or the gradients comes from, or None. No array changes."""
        return self._described(*args, **keywords).find_not_finite()
