"""`export`: from a model to its inputs and weights, and from those to a file."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from graphc._disk.access import PathLike, file_name
from graphc._distributed.compiled import Sharded
from graphc._engine.compiled import Compiled
from graphc._engine.keyed import Transaction
from graphc.executor import Executor
from graphc.module import Module
from graphc.onnx import _file
from graphc.onnx._prediction import prediction
from graphc.onnx._subjects import Subject, subject_of
from graphc.onnx._translation import translate
from graphc.passes.model.assembly import Request
from graphc.passes.model.inputs import Spec
from graphc.runtime.errors import InvalidValueError, UnsupportedError
from graphc.runtime.memory.store import STYPE_OF_LAYOUT
from graphc.symbol._inference import require_known

if TYPE_CHECKING:
    from graphc.torch import CompiledForward

_FIXED_BY_GRAPH = (
    "since a reshape, a slice or a stored array depends on the one that was bound. Write it as -1, or name the array "
    "in inputs=."
)
_FIXED_BY_CODE = (
    "since the last call had one row, or the model's code depends on their number. Call it with two rows or more, and "
    "write x.shape[0] in place of len(x)."
)


def export(model: Module | Executor | CompiledForward, path: PathLike, inputs: Sequence[str] | None = None) -> None:
    """Write a model's prediction, with its present weights, as an ONNX file that takes any batch size.

    `model` is a module, an executor, or the result of `graphc.torch.compile_forward` once it has been called.
    `inputs` names the arguments that are fed, and the others are stored in the file. By default they are a module's
    data, or what `simple_bind` was given shapes for. A csr input `x` becomes `x.data`, `x.indices` and `x.indptr`.
    Weights of more than 16 MiB in all go to a second file beside `path`.
    """
    _file.onnx_package()
    target = Path(file_name(path))
    with subject_of(model) as subject:
        _write(subject, target, inputs)


def _write(subject: Subject, target: Path, inputs: Sequence[str] | None) -> None:
    function, usual = subject.function, subject.usual
    if isinstance(function, Sharded):
        raise UnsupportedError("a model with comm= cannot be exported. Load its checkpoint in one process.")
    if inputs is None and not usual:
        raise InvalidValueError("the binding does not say which arguments are fed. Name them: inputs=['data'].")
    named = usual if inputs is None else [inputs] if isinstance(inputs, str) else list(inputs)
    require_known(named, function.arguments.names, "inputs")
    labels = function.arguments.labels & set(usual or function.arguments.names)
    fed = [name for name in function.arguments.names if name in named or name in labels]
    with function.lock, Transaction(function.keyed, {}):
        outputs, results = function.arguments.outputs, function.main.results
        stypes = (STYPE_OF_LAYOUT[results["output", k].layout] for k in range(len(outputs)))
        request = Request(outputs, output_stypes=tuple(stypes))
        core = prediction(request, _specs(function, fed) | dict(subject.specs))
        graph = translate(core, fed, function.arrays(), subject.outputs or [entry.name for entry in outputs])
        batched = [name for name in named if name not in labels and core.variables[name].shape]
        if limited := [name for name in batched if not core.takes_larger_batches(name)]:
            cause = _FIXED_BY_CODE if subject.specs else _FIXED_BY_GRAPH
            warnings.warn(f"the exported model takes only some batch sizes of {limited[0]!r}, {cause}", stacklevel=3)
        _file.write(graph, target, subject.metadata)


def _specs(function: Compiled, fed: Collection[str]) -> dict[str, Spec]:
    """Inputs have the shapes that were bound, with a free first axis. The others are as they are stored now."""
    specs = {}
    for name, spec in function.specs.items():
        store = function.stores[name]
        if name in fed:
            specs[name] = spec._replace(flexible=1, dtype=store.dtype)
        else:
            specs[name] = spec._replace(flexible=0, free=(), shape=store.shape, dtype=store.dtype)
    return specs
