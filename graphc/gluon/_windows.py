"""The layers that slide a window along one or two axes. A size is one number for all axes, or one for each."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from graphc.gluon._block import HybridBlock
from graphc.runtime.errors import InvalidValueError

Sizes: TypeAlias = int | Sequence[int]


class _Sliding(HybridBlock):
    _layouts: tuple[str, str]  # with the channels first, which is the default, and last

    def _each(self, name: str, sizes: Sizes) -> tuple[int, ...]:
        count = len(self._layouts[0]) - 2
        if isinstance(sizes, Sequence) and len(sizes) != count:
            raise InvalidValueError(f"{name} is {sizes}; expected one number, or {count}")
        return tuple(sizes) if isinstance(sizes, Sequence) else (sizes,) * count

    def _checked(self, layout: str | None) -> str:
        if layout not in (None, *self._layouts):
            raise InvalidValueError(f"layout is {layout!r}; expected {' or '.join(self._layouts)}")
        return layout or self._layouts[0]


class _Conv(_Sliding):
    def __init__(
        self,
        channels: int,
        kernel_size: Sizes,
        strides: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        layout: str | None = None,
        activation: str | None = None,
        use_bias: bool = True,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_channels: int = 0,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        kernel, layout = self._each("kernel_size", kernel_size), self._checked(layout)
        self._activation = activation
        self._attrs = {
            "kernel": kernel,
            "stride": self._each("strides", strides),
            "pad": self._each("padding", padding),
            "dilate": self._each("dilation", dilation),
            "num_filter": channels,
            "num_group": groups,
            "no_bias": not use_bias,
            "layout": layout,
        }
        shape = [channels, *kernel]
        shape.insert(layout.index("C"), in_channels // groups)
        self.weight = self.params.get("weight", shape=tuple(shape), init=weight_initializer, allow_deferred_init=True)
        self.bias = self.params.get("bias", shape=(channels,), init=bias_initializer) if use_bias else None

    def _alias(self) -> str:
        return "conv"

    def hybrid_forward(self, F: Any, x: Any, weight: Any, bias: Any = None) -> Any:
        y = F.Convolution(x, weight, bias, **self._attrs)
        return y if self._activation is None else F.Activation(y, self._activation)


class _Pool(_Sliding):
    _kind: str

    def __init__(
        self,
        pool_size: Sizes = 2,
        strides: Sizes | None = None,
        padding: Sizes = 0,
        *,
        layout: str | None = None,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self._attrs = {
            "kernel": self._each("pool_size", pool_size),
            "stride": self._each("strides", pool_size if strides is None else strides),
            "pad": self._each("padding", padding),
            "layout": self._checked(layout),
            "pooling_convention": "full" if ceil_mode else "valid",
            "count_include_pad": count_include_pad,
        }

    def _alias(self) -> str:
        return "pool"

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Pooling(x, pool_type=self._kind, **self._attrs)


class _GlobalPool(_Pool):
    def __init__(self, layout: str | None = None, **options: Any) -> None:
        super().__init__(1, layout=layout, **options)
        self._attrs["global_pool"] = True


_ONE_AXIS, _TWO_AXES = ("NCW", "NWC"), ("NCHW", "NHWC")


class Conv1D(_Conv):
    """A convolution over (batch, channels, width), or with `layout="NWC"` over (batch, width, channels)."""

    _layouts = _ONE_AXIS


class Conv2D(_Conv):
    """A convolution over (batch, channels, height, width), or with `layout="NHWC"` with the channels last."""

    _layouts = _TWO_AXES


class MaxPool1D(_Pool):
    """The maximum of each window, along one axis."""

    _kind, _layouts = "max", _ONE_AXIS


class MaxPool2D(_Pool):
    """The maximum of each window, along two axes."""

    _kind, _layouts = "max", _TWO_AXES


class AvgPool1D(_Pool):
    """The mean of each window, along one axis."""

    _kind, _layouts = "avg", _ONE_AXIS


class AvgPool2D(_Pool):
    """The mean of each window, along two axes."""

    _kind, _layouts = "avg", _TWO_AXES


class GlobalMaxPool1D(_GlobalPool):
    """The maximum of each channel, along one axis."""

    _kind, _layouts = "max", _ONE_AXIS


class GlobalMaxPool2D(_GlobalPool):
    """The maximum of each channel, along two axes."""

    _kind, _layouts = "max", _TWO_AXES


class GlobalAvgPool1D(_GlobalPool):
    """The mean of each channel, along one axis."""

    _kind, _layouts = "avg", _ONE_AXIS


class GlobalAvgPool2D(_GlobalPool):
    """The mean of each channel, along two axes."""

    _kind, _layouts = "avg", _TWO_AXES
