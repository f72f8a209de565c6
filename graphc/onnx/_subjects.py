"""What can be exported: a module, an executor or a compiled PyTorch model, each as a function with its inputs."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from graphc._engine.compiled import Compiled
from graphc.executor import Executor
from graphc.module import Module
from graphc.passes.model.inputs import Spec
from graphc.runtime.errors import InvalidTypeError


@dataclass(frozen=True)
class Subject:
    function: Compiled  # which holds the weights
    usual: list[str]  # the arguments that are usually fed to it
    specs: Mapping[str, Spec] = field(default_factory=dict)  # of inputs whose free axes the function does not decide
    outputs: list[str] | None = None  # their names, if not the graph's
    metadata: Mapping[str, str] = field(default_factory=dict)


@contextmanager
def subject_of(model: Any) -> Iterator[Subject]:
    if isinstance(model, Executor):
        function = model._function
        yield Subject(function, [name for name in function.arguments.names if name in function.data])
    elif isinstance(model, Module):
        yield _of_module(model if model.binded else model._bound_twin())
    elif hasattr(model, "_for_export"):  # graphc.torch is a higher layer
        with model._for_export() as (function, specs, outputs):
            yield Subject(function, list(specs), specs, outputs)
    else:
        raise InvalidTypeError(
            f"export takes the result of compile_forward, a Module or an executor; got {type(model).__name__}"
        )


def _of_module(module: Module) -> Subject:
    parameters = {name for group in module.get_params() for name in group}
    function, model = module.executor._function, module._model
    columns = model.inputs.columns_of(model.required)
    metadata = {"graphc.columns": json.dumps(columns.to_json())} if columns else {}
    return Subject(function, [name for name in function.arguments.names if name not in parameters], metadata=metadata)
