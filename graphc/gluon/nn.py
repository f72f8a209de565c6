"""The layers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from graphc import ndarray as nd
from graphc.gluon._block import Block, HybridBlock
from graphc.gluon._keyed import KeyedParameter
from graphc.gluon._windows import (
    AvgPool1D,
    AvgPool2D,
    Conv1D,
    Conv2D,
    GlobalAvgPool1D,
    GlobalAvgPool2D,
    GlobalMaxPool1D,
    GlobalMaxPool2D,
    MaxPool1D,
    MaxPool2D,
)
from graphc.runtime.errors import InvalidValueError

__all__ = [
    "ELU", "GELU", "SELU", "Activation", "AvgPool1D", "AvgPool2D", "BatchNorm", "Block", "Conv1D", "Conv2D", "Dense",
    "Dropout", "Embedding", "Flatten", "GlobalAvgPool1D", "GlobalAvgPool2D", "GlobalMaxPool1D", "GlobalMaxPool2D",
    "HybridBlock", "HybridLambda", "HybridSequential", "KeyedEmbedding", "Lambda", "LayerNorm", "LeakyReLU",
    "MaxPool1D", "MaxPool2D", "MultiHeadAttention", "PReLU", "Sequential", "Swish",
]  # fmt: skip


class Sequential(Block):
    """Blocks, each of which takes the result of the one before."""

    def add(self, *blocks: Block) -> None:
        """Append blocks, each of which takes the result of the one before it."""
        for block in blocks:
            self.register_child(block)

    def forward(self, x: Any, *args: Any) -> Any:
        for block in self._children.values():
            x, args = block(x, *args), ()
            if isinstance(x, list | tuple):
                x, args = x[0], tuple(x[1:])
        return (x, *args) if args else x

    def __len__(self) -> int:
        return len(self._children)

    def __iter__(self) -> Iterator[Block]:
        return iter(self._children.values())

    def __getitem__(self, key: int | slice) -> Any:
        if not isinstance(key, slice):
            return list(self)[key]
        part = type(self)(prefix=self.prefix)
        part.add(*list(self)[key])
        return part


class HybridSequential(Sequential, HybridBlock):
    """A `Sequential` that can be exported."""


class Activation(HybridBlock):
    """One of "relu", "sigmoid", "tanh", "softrelu" and "softsign"."""

    def __init__(self, activation: str, **options: Any) -> None:
        self._activation = activation
        super().__init__(**options)

    def _alias(self) -> str:
        return self._activation

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Activation(x, self._activation)


class Dense(HybridBlock):
    """`activation(x @ weight.T + bias)`, over all axes but the first, or without `flatten` over the last."""

    def __init__(
        self,
        units: int,
        activation: str | None = None,
        use_bias: bool = True,
        flatten: bool = True,
        dtype: Any = "float32",
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_units: int = 0,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self._units, self._flatten, self._activation = units, flatten, activation
        shared = {"dtype": dtype, "allow_deferred_init": True}
        self.weight = self.params.get("weight", shape=(units, in_units), init=weight_initializer, **shared)
        self.bias = self.params.get("bias", shape=(units,), init=bias_initializer, **shared) if use_bias else None

    def hybrid_forward(self, F: Any, x: Any, weight: Any, bias: Any = None) -> Any:
        y = F.FullyConnected(x, weight, bias, self._units, bias is None, self._flatten)
        return y if self._activation is None else F.Activation(y, self._activation)


class Embedding(HybridBlock):
    """The rows of a table, by id. With `sparse_grad`, its gradient is row_sparse and its update lazy.

    The id `padding_id` reads zeros, and trains nothing.
    """

    _padding_id: int | None = None  # for a pickle that has none

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        dtype: Any = "float32",
        weight_initializer: Any = None,
        sparse_grad: bool = False,
        padding_id: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self._padding_id = padding_id
        self._shape, grad_stype = (input_dim, output_dim), "row_sparse" if sparse_grad else "default"
        self.weight = self.params.get(
            "weight", shape=self._shape, dtype=dtype, init=weight_initializer, grad_stype=grad_stype
        )

    def hybrid_forward(self, F: Any, x: Any, weight: Any) -> Any:
        return F.Embedding(x, weight, *self._shape, padding_id=self._padding_id)


class KeyedEmbedding(HybridBlock):
    """The rows of a `sym.KeyedTable`, by any 64-bit key. Keys gain their rows when they are recorded for training."""

    _padding_id: int | None = None  # for a pickle that has none

    def __init__(
        self,
        output_dim: int,
        dtype: Any = "float32",
        weight_initializer: Any = None,
        min_count: int = 1,
        max_rows: int | None = None,
        prefix: str | None = None,
        padding_id: int | None = None,
    ) -> None:
        super().__init__(prefix)
        self._padding_id = padding_id
        self.weight = KeyedParameter(
            self.prefix + "weight",
            output_dim,
            init=weight_initializer,
            min_count=min_count,
            max_rows=max_rows,
            dtype=dtype,
        )

    def hybrid_forward(self, F: Any, keys: Any, weight: Any) -> Any:
        return weight[keys] if self._padding_id is None else F.take(weight, keys, padding_id=self._padding_id)


class Dropout(HybridBlock):
    """In training, each element is zero with probability `rate`. One draw is shared along `axes`."""

    def __init__(self, rate: float, axes: Any = (), **options: Any) -> None:
        super().__init__(**options)
        self._rate, self._axes = rate, axes

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Dropout(x, self._rate, axes=self._axes)


class _Normalization(HybridBlock):
    def _vector(self, name: str, size: int, init: Any, trained: bool) -> Any:
        request = "write" if trained else "null"
        return self.params.get(
            name, shape=(size,), init=init, grad_req=request, differentiable=trained, allow_deferred_init=True
        )


class BatchNorm(_Normalization):
    """Normalizes each channel by the batch's statistics in training, and by their running means otherwise."""

    def __init__(
        self,
        axis: int = 1,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        use_global_stats: bool = False,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        running_mean_initializer: Any = "zeros",
        running_variance_initializer: Any = "ones",
        in_channels: int = 0,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self._attrs = {"axis": axis, "eps": epsilon, "momentum": momentum, "fix_gamma": not scale}
        self._attrs["use_global_stats"] = use_global_stats
        self.gamma = self._vector("gamma", in_channels, gamma_initializer, scale)
        self.beta = self._vector("beta", in_channels, beta_initializer, center)
        self.running_mean = self._vector("running_mean", in_channels, running_mean_initializer, False)
        self.running_var = self._vector("running_var", in_channels, running_variance_initializer, False)

    def hybrid_forward(self, F: Any, x: Any, gamma: Any, beta: Any, running_mean: Any, running_var: Any) -> Any:
        return F.BatchNorm(x, gamma, beta, running_mean, running_var, **self._attrs)


class LayerNorm(_Normalization):
    """Normalizes each example along `axis`."""

    def __init__(
        self,
        axis: int = -1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        in_channels: int = 0,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self._axis, self._epsilon = axis, epsilon
        self.gamma = self._vector("gamma", in_channels, gamma_initializer, scale)
        self.beta = self._vector("beta", in_channels, beta_initializer, center)

    def hybrid_forward(self, F: Any, x: Any, gamma: Any, beta: Any) -> Any:
        return F.LayerNorm(x, gamma, beta, self._axis, self._epsilon)


class MultiHeadAttention(HybridBlock):
    """Scaled dot-product attention over (batch, positions, features), between four dense layers of `units` each.

    It is called with `query`, and perhaps `key`, `value` and `mask`. The query stands in for a missing key, and the
    key for a missing value. `mask` is (batch, keys), and is zero at the keys to leave out. With `causal`, position i
    sees no later key. A query that sees no key at all attends to zeros.
    """

    def __init__(
        self,
        units: int,
        num_heads: int,
        dropout: float = 0.0,
        causal: bool = False,
        use_bias: bool = True,
        dtype: Any = "float32",
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if num_heads < 1 or units % num_heads:
            raise InvalidValueError(f"num_heads is {num_heads}; expected a divisor of units, which is {units}")
        self._heads, self._width, self._dropout, self._causal = num_heads, units // num_heads, dropout, causal
        with self.name_scope():
            self.query, self.key, self.value, self.output = (
                Dense(units, use_bias=use_bias, flatten=False, dtype=dtype, prefix=f"{role}_")
                for role in ("query", "key", "value", "output")
            )

    def hybrid_forward(self, F: Any, query: Any, key: Any = None, value: Any = None, mask: Any = None) -> Any:
        def by_head(x: Any) -> Any:
            return F.transpose(F.reshape(x, shape=(0, 0, self._heads, self._width)), axes=(0, 2, 1, 3))

        key = query if key is None else key
        values = by_head(self.value(key if value is None else value))
        scores = F.batch_dot(by_head(self.query(query)), by_head(self.key(key)), transpose_b=True) * self._width**-0.5
        if mask is None and not self._causal:
            weights = F.softmax(scores)
        else:
            seen = F._internal._tril(F.ones_like(scores)) if self._causal else F.ones_like(scores)
            seen = seen if mask is None else seen * (F.expand_dims(F.expand_dims(mask, 1), 1) != 0)
            weights = F.softmax(F.where(seen, scores, F.ones_like(scores) * -1e30)) * seen
        attended = F.batch_dot(F.Dropout(weights, self._dropout), values)
        return self.output(F.reshape(F.transpose(attended, axes=(0, 2, 1, 3)), shape=(0, 0, -3)))


class Flatten(HybridBlock):
    """Joins all axes but the first."""

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.flatten(x)


class LeakyReLU(HybridBlock):
    """`x` where it is positive, and else `alpha * x`."""

    _kind = "leaky"

    def __init__(self, alpha: float, **options: Any) -> None:
        super().__init__(**options)
        self._alpha = alpha

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.LeakyReLU(x, act_type=self._kind, slope=self._alpha)


class ELU(LeakyReLU):
    """`x` where it is positive, and else `alpha * (exp(x) - 1)`."""

    _kind = "elu"

    def __init__(self, alpha: float = 1.0, **options: Any) -> None:
        super().__init__(alpha, **options)


class PReLU(HybridBlock):
    """A `LeakyReLU` whose slope is trained."""

    def __init__(
        self, alpha_initializer: Any = '["constant", {"value": 0.25}]', in_channels: int = 1, **options: Any
    ) -> None:
        super().__init__(**options)
        self.alpha = self.params.get("alpha", shape=(in_channels,), init=alpha_initializer)

    def hybrid_forward(self, F: Any, x: Any, alpha: Any) -> Any:
        return F.LeakyReLU(x, alpha, "prelu")


class SELU(HybridBlock):
    """The scaled exponential linear unit."""

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.LeakyReLU(x, act_type="selu")


class GELU(HybridBlock):
    """`x` times the normal distribution function of `x`."""

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.LeakyReLU(x, act_type="gelu")


class Swish(HybridBlock):
    """`x * sigmoid(beta * x)`."""

    def __init__(self, beta: float = 1.0, **options: Any) -> None:
        super().__init__(**options)
        self._beta = beta

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return x * F.sigmoid(self._beta * x)


class HybridLambda(HybridBlock):
    """`function(F, *inputs)`, or the operator of that name, as a block."""

    def __init__(self, function: Callable[..., Any] | str, prefix: str | None = None) -> None:
        super().__init__(prefix)
        if not (hasattr(nd, function) if isinstance(function, str) else callable(function)):
            raise InvalidValueError(f"{function!r:.80} is neither a function nor the name of an operator")
        self._function = function

    def hybrid_forward(self, F: Any, *args: Any) -> Any:
        return getattr(F, self._function)(*args) if isinstance(self._function, str) else self._function(F, *args)


class Lambda(HybridLambda):
    """`function(*inputs)`, or the operator of that name, as a block."""

    def hybrid_forward(self, F: Any, *args: Any) -> Any:
        return super().hybrid_forward(F, *args) if isinstance(self._function, str) else self._function(*args)
