"""The parts of MXNet that graphc lacks, and what to use in their place."""

from __future__ import annotations

from typing import Any

from graphc.runtime.errors import UnsupportedError

_OWN_OPERATOR = "Write it with graphc.sym's operators, whose gradient is derived, and put a loss in sym.MakeLoss."
_PICTURE = "Use symbol.explain(...), which prints, and has to_html() and to_dot()."
_MODULES = {
    "operator": _OWN_OPERATOR,
    "profiler": "Use the executor's profile().",
    "visualization": _PICTURE,
    "viz": _PICTURE,
}

# For these the nearest name, such as pow for prod, would mislead.
OPERATORS = {
    "Custom": _OWN_OPERATOR,
    "SVMOutput": _OWN_OPERATOR,
    "SoftmaxActivation": "Use softmax.",
    "argmax_channel": "Use argmax(data, axis=1).",
    "batch_take": "Use pick(data, index, axis=1).",
    "prod": "Use NumPy on the result of asnumpy().",
    "softmax_cross_entropy": "Use -pick(log_softmax(data), label).sum().",
}
OUT_OF_SCOPE = (
    "BilinearSampler", "Correlation", "Crop", "CTCLoss", "Deconvolution",
    "GridGenerator", "LRN", "ROIPooling",
    "SequenceReverse", "SpatialTransformer", "UpSampling", "col2im", "ctc_loss", "im2col",
)  # fmt: skip
_LAYERS = dict.fromkeys(
    OUT_OF_SCOPE,
    "It compiles sparse models and the dense layers on top of them: layers for images and speech are out of scope.",
)
_ADVICE_BY_PACKAGE = {"graphc": _MODULES, "graphc.ndarray": _LAYERS, "graphc.symbol": _LAYERS}


class AbsentAttributeError(UnsupportedError, AttributeError):
    """As an `AttributeError`, it lets `hasattr` answer False."""


class AbsentModuleError(UnsupportedError, ModuleNotFoundError):
    """It has no `name`: with one, `from graphc import viz` would replace it by an error without the advice."""


def refuse_operator(name: str) -> None:
    """Raise if `name` is one of MXNet's operators that is out of scope."""
    if name in _LAYERS:
        raise AbsentAttributeError(f"graphc has no {name}. {_LAYERS[name]}")


def refuse_module(name: str) -> None:
    """Raise if `graphc.NAME` is one of MXNet's modules that is out of scope."""
    if name in _MODULES:
        raise AbsentAttributeError(f"graphc has no {name}. {_MODULES[name]}")


class Finder:
    """Last on `sys.meta_path`, it gives `import graphc.viz` the error of `graphc.viz`, and finds nothing."""

    @staticmethod
    def find_spec(fullname: str, path: Any = None, target: Any = None) -> None:
        package, _, name = fullname.rpartition(".")
        if advice := _ADVICE_BY_PACKAGE.get(package, {}).get(name):
            raise AbsentModuleError(f"graphc has no {name}. {advice}")
