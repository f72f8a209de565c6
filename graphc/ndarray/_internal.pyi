# Generated from the operators' records by `python -m tools.generate`. Do not edit.
# ruff: noqa
# fmt: off
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from numpy.typing import DTypeLike

from graphc._calling.arithmetic import Arithmetic
from graphc.ndarray._array import NDArray

__all__ = ['_add', '_all', '_any', '_arange', '_bitwise_and', '_bitwise_or', '_bitwise_xor', '_cell', '_copy', '_dequantize', '_div', '_div_scalar', '_dot', '_equal', '_equal_scalar', '_floor_divide', '_floor_divide_scalar', '_full', '_getitem', '_grad_add', '_greater', '_greater_equal', '_greater_equal_scalar', '_greater_scalar', '_hypot', '_hypot_scalar', '_invert', '_lesser', '_lesser_equal', '_lesser_equal_scalar', '_lesser_scalar', '_logaddexp', '_logical_and', '_logical_and_scalar', '_logical_or', '_logical_or_scalar', '_logical_xor', '_logical_xor_scalar', '_loop', '_matmul', '_maximum', '_maximum_scalar', '_minimum', '_minimum_scalar', '_minus', '_minus_scalar', '_mod', '_mod_scalar', '_mul', '_mul_scalar', '_not_equal', '_not_equal_scalar', '_np_cumsum', '_np_dot', '_npx_reshape', '_ones', '_padded', '_plus', '_plus_scalar', '_power', '_power_scalar', '_ragged_embedding_bag', '_random_exponential', '_random_exponential_like', '_random_gamma', '_random_gamma_like', '_random_generalized_negative_binomial', '_random_generalized_negative_binomial_like', '_random_negative_binomial', '_random_negative_binomial_like', '_random_normal', '_random_normal_like', '_random_poisson', '_random_poisson_like', '_random_randint', '_random_randint_like', '_random_uniform', '_random_uniform_like', '_rdiv_scalar', '_recurrent', '_remainder', '_rfloor_divide_scalar', '_rminus_scalar', '_rmod_scalar', '_rnn_param_concat', '_round_to_even', '_rpower_scalar', '_sample_cumulative', '_sample_exponential', '_sample_gamma', '_sample_generalized_negative_binomial', '_sample_multinomial', '_sample_negative_binomial', '_sample_normal', '_sample_poisson', '_sample_randint', '_sample_uniform', '_sampled_softmax', '_scatter_elemwise_div', '_scatter_minus_scalar', '_scatter_plus_scalar', '_shuffle', '_sign_or_nan', '_sparse_retain', '_square_sum', '_step', '_sub', '_tril', '_triu', '_where', '_zeros']

def _add(lhs: Any = None, rhs: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """lhs + rhs, of one shape."""
def _all(data: Any = None, axis: int | Sequence[int] | None = None, keepdims: bool = False, exclude: bool = False, *, out: Any = None, name: str | None = None) -> NDArray:
    """Whether no element is zero along `axis`, or with `exclude` along all other axes. Over every axis, its shape is (1,)."""
def _any(data: Any = None, axis: int | Sequence[int] | None = None, keepdims: bool = False, exclude: bool = False, *, out: Any = None, name: str | None = None) -> NDArray:
    """Whether some element is not zero along `axis`, or with `exclude` along all other axes. Over every axis, its shape is (1,)."""
def _arange(start: float = ..., stop: float | None = None, step: float = 1, repeat: int = 1, dtype: DTypeLike = 'float32', *, out: Any = None, name: str | None = None) -> NDArray:
    """The numbers from `start` up to `stop`, or from 0 up to `start`, `step` apart, each `repeat` times."""
def _bitwise_and(lhs: Any = None, rhs: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """The logical and of masks, or the bitwise and of integers, with broadcasting."""
def _bitwise_or(lhs: Any = None, rhs: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """The logical or of masks, or the bitwise or of integers, with broadcasting."""
def _bitwise_xor(lhs: Any = None, rhs: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """The logical xor of masks, or the bitwise xor of integers, with broadcasting."""
def _cell(data: Any = None, i2h_weight: Any = None, h2h_weight: Any = None, i2h_bias: Any = None, h2h_bias: Any = None, state: Any = None, state_cell: Any = None, state_size: int = ..., mode: Literal['rnn_relu', 'rnn_tanh', 'lstm', 'gru'] = ..., *, out: Any = None, name: str | None = None) -> Any:
    """The next states of one cell of `RNN`, for `data` of (batch, features)."""
def _copy(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """The same values."""
def _dequantize(data: Any = None, codes: Literal['int8', 'float16'] = ..., dtype: Literal['float32', 'float64'] = 'float32', *, out: Any = None, name: str | None = None) -> NDArray:
    """The table that `Module.quantized` stored as the bytes in `data`. A lookup decodes only its own rows."""
def _div(lhs: Any = None, rhs: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """lhs / rhs, with broadcasting."""
def _div_scalar(data: Any = None, scalar: float = ..., *, out: Any = None, name: str | None = None) -> NDArray:
    """data / scalar."""
def _dot(lhs: Any = None, rhs: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """`np.dot`: the sum of products over the last axis of `lhs` and the last but one of `rhs`."""
def _equal(lhs: Any = None, rhs: Any = None, boolean: bool = False, *, out: Any = None, name: str | None = None) -> NDArray:
    """1 where lhs == rhs, else 0, with broadcasting. With `boolean`, the result is a mask."""
def _equal_scalar(data: Any = None, scalar: float = ..., boolean: bool = False, *, out: Any = None, name: str | None = None) -> NDArray:
    """1 where data == scalar, else 0. With `boolean`, the result is a mask."""
def _floor_divide(lhs: Any = None, rhs: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """lhs / rhs, rounded down, with broadcasting."""
def _floor_divide_scalar(data: Any = None, scalar: float = ..., *, out: Any = None, name: str | None = None) -> NDArray:
    """data / scalar, rounded down."""
def _full(shape: int | Sequence[int] = ..., value: float = ..., dtype: DTypeLike = 'float32', *, out: Any = None, name: str | None = None) -> NDArray:
    """An array that holds `value` throughout."""
def _getitem(data: Any = None, ids: Any = None, second_ids: Any = None, key: Sequence[Any] = ..., *, out: Any = None, name: str | None = None) -> NDArray:
    """`data[key]`, as in NumPy. In `key`, a slice is a triple, and "ids" stands for the next array of ids or mask."""
def _grad_add(lhs: Any = None, rhs: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """lhs + rhs, of one shape."""
def _greater(lhs: Any = None, rhs: Any = None, boolean: bool = False, *, out: Any = None, name: str | None = None) -> NDArray:
    """1 where lhs > rhs, else 0, with broadcasting. With `boolean`, the result is a mask."""
def _greater_equal(lhs: Any = None, rhs: Any = None, boolean: bool = False, *, out: Any = None, name: str | None = None) -> NDArray:
    """1 where lhs >= rhs, else 0, with broadcasting. With `boolean`, the result is a mask."""
def _greater_equal_scalar(data: Any = None, scalar: float = ..., boolean: bool = False, *, out: Any = None, name: str | None = None) -> NDArray:
    """1 where data >= scalar, else 0. With `boolean`, the result is a mask."""
def _greater_scalar(data: Any = None, scalar: float = ..., boolean: bool = False, *, out: Any = None, name: str | None = None) -> NDArray:
    """1 where data > scalar, else 0. With `boolean`, the result is a mask."""
def _hypot(lhs: Any = None, rhs: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """sqrt(lhs² + rhs²), with broadcasting."""
def _hypot_scalar(data: Any = None, scalar: float = ..., *, out: Any = None, name: str | None = None) -> NDArray:
    """sqrt(data² + scalar²)."""
def _invert(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """`~data`: the opposite of a mask, or the bitwise complement of integers."""
def _lesser(lhs: Any = None, rhs: Any = None, boolean: bool = False, *, out: Any = None, name: str | None = None) -> NDArray:
    """1 where lhs < rhs, else 0, with broadcasting. With `boolean`, the result is a mask."""
def _lesser_equal(lhs: Any = None, rhs: Any = None, boolean: bool = False, *, out: Any = None, name: str | None = None) -> NDArray:
    """1 where lhs <= rhs, else 0, with broadcasting. With `boolean`, the result is a mask."""
def _lesser_equal_scalar(data: Any = None, scalar: float = ..., boolean: bool = False, *, out: Any = None, name: str | None = None) -> NDArray:
    """1 where data <= scalar, else 0. With `boolean`, the result is a mask."""
def _lesser_scalar(data: Any = None, scalar: float = ..., boolean: bool = False, *, out: Any = None, name: str | None = None) -> NDArray:
    """1 where data < scalar, else 0. With `boolean`, the result is a mask."""
def _logaddexp(lhs: Any = None, rhs: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """log(exp(lhs) + exp(rhs)), without overflow, and with broadcasting."""
def _logical_and(lhs: Any = None, rhs: Any = None, boolean: bool = False, *, out: Any = None, name: str | None = None) -> NDArray:
    """1 where both lhs and rhs are nonzero, else 0, with broadcasting. With `boolean`, the result is a mask."""
def _logical_and_scalar(data: Any = None, scalar: float = ..., boolean: bool = False, *, out: Any = None, name: str | None = None) -> NDArray:
    """1 where both data and scalar are nonzero, else 0. With `boolean`, the result is a mask."""
def _logical_or(lhs: Any = None, rhs: Any = None, boolean: bool = False, *, out: Any = None, name: str | None = None) -> NDArray:
    """1 where lhs or rhs is nonzero, else 0, with broadcasting. With `boolean`, the result is a mask."""
def _logical_or_scalar(data: Any = None, scalar: float = ..., boolean: bool = False, *, out: Any = None, name: str | None = None) -> NDArray:
    """1 where data or scalar is nonzero, else 0. With `boolean`, the result is a mask."""
def _logical_xor(lhs: Any = None, rhs: Any = None, boolean: bool = False, *, out: Any = None, name: str | None = None) -> NDArray:
    """1 where just one of lhs and rhs is nonzero, else 0, with broadcasting. With `boolean`, the result is a mask."""
def _logical_xor_scalar(data: Any = None, scalar: float = ..., boolean: bool = False, *, out: Any = None, name: str | None = None) -> NDArray:
    """1 where just one of data and scalar is nonzero, else 0. With `boolean`, the result is a mask."""
def _loop(*values: Any, num_sequences: int = ..., num_states: int = ..., num_outputs: int = ..., out: Any = None, name: str | None = None) -> Any:
    """The outputs of all steps, and the last states."""
def _matmul(lhs: Any = None, rhs: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """`lhs @ rhs`, as in NumPy."""
def _maximum(lhs: Any = None, rhs: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """The larger of lhs and rhs; at a tie lhs gets the gradient, with broadcasting."""
def _maximum_scalar(data: Any = None, scalar: float = ..., *, out: Any = None, name: str | None = None) -> NDArray:
    """The larger of data and scalar; at a tie data gets the gradient."""
def _minimum(lhs: Any = None, rhs: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """The smaller of lhs and rhs; at a tie lhs gets the gradient, with broadcasting."""
def _minimum_scalar(data: Any = None, scalar: float = ..., *, out: Any = None, name: str | None = None) -> NDArray:
    """The smaller of data and scalar; at a tie data gets the gradient."""
def _minus(lhs: Any = None, rhs: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """lhs - rhs, with broadcasting."""
def _minus_scalar(data: Any = None, scalar: float = ..., *, out: Any = None, name: str | None = None) -> NDArray:
    """data - scalar."""
def _mod(lhs: Any = None, rhs: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """lhs % rhs, which has the sign of rhs, and is 0 where that is 0, with broadcasting."""
def _mod_scalar(data: Any = None, scalar: float = ..., *, out: Any = None, name: str | None = None) -> NDArray:
    """data % scalar, which has the sign of scalar, and is 0 where that is 0."""
def _mul(lhs: Any = None, rhs: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """lhs * rhs, with broadcasting."""
def _mul_scalar(data: Any = None, scalar: float = ..., *, out: Any = None, name: str | None = None) -> NDArray:
    """data * scalar."""
def _not_equal(lhs: Any = None, rhs: Any = None, boolean: bool = False, *, out: Any = None, name: str | None = None) -> NDArray:
    """1 where lhs != rhs, else 0, with broadcasting. With `boolean`, the result is a mask."""
def _not_equal_scalar(data: Any = None, scalar: float = ..., boolean: bool = False, *, out: Any = None, name: str | None = None) -> NDArray:
    """1 where data != scalar, else 0. With `boolean`, the result is a mask."""
def _np_cumsum(a: Any = None, axis: int | None = None, dtype: DTypeLike | None = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """Each element plus all before it along `axis`, or in the flat array."""
def _np_dot(a: Any = None, b: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """The sum of products over the last axis of `a` and the last but one of `b`, as in NumPy."""
def _npx_reshape(data: Any = None, newshape: int | Sequence[int] = ..., reverse: bool = False, *, out: Any = None, name: str | None = None) -> NDArray:
    """`reshape` with other codes: -2 copies, -3 drops an axis of length 1, -4 copies the rest, -5 merges, -6 splits."""
def _ones(shape: int | Sequence[int] = ..., dtype: DTypeLike = 'float32', *, out: Any = None, name: str | None = None) -> NDArray:
    """An array of ones."""
def _padded(data: Any = None, real: Any = None, padding_id: int = ..., *, out: Any = None, name: str | None = None) -> NDArray:
    """`data` where `real` is not zero, and elsewhere `padding_id`."""
def _plus(lhs: Any = None, rhs: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """lhs + rhs, with broadcasting."""
def _plus_scalar(data: Any = None, scalar: float = ..., *, out: Any = None, name: str | None = None) -> NDArray:
    """data + scalar."""
def _power(lhs: Any = None, rhs: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """lhs to the power of rhs, with broadcasting."""
def _power_scalar(data: Any = None, scalar: float = ..., *, out: Any = None, name: str | None = None) -> NDArray:
    """data to the power of scalar."""
def _ragged_embedding_bag(data: Any = None, weight: Any = None, input_dim: int | None = None, output_dim: int | None = None, mode: Literal['sum', 'mean', 'max'] = 'sum', padding_id: int | None = None, dtype: DTypeLike | None = None, sparse_grad: bool | None = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """`embedding_bag` on csr data: each row is a bag, whose columns are its ids and whose values their weights."""
def _random_exponential(lam: float = 1, shape: int | Sequence[int] = (), dtype: DTypeLike = 'float32', *, out: Any = None, name: str | None = None) -> NDArray:
    """Exponential, with mean 1 / `lam`."""
def _random_exponential_like(data: Any = None, lam: float = 1, shape: int | Sequence[int] = (), dtype: DTypeLike | None = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """Exponential, with mean 1 / `lam`. It makes `shape` draws for each element of `data`."""
def _random_gamma(alpha: float = 1, beta: float = 1, shape: int | Sequence[int] = (), dtype: DTypeLike = 'float32', *, out: Any = None, name: str | None = None) -> NDArray:
    """Gamma, with shape `alpha` and scale `beta`."""
def _random_gamma_like(data: Any = None, alpha: float = 1, beta: float = 1, shape: int | Sequence[int] = (), dtype: DTypeLike | None = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """Gamma, with shape `alpha` and scale `beta`. It makes `shape` draws for each element of `data`."""
def _random_generalized_negative_binomial(mu: float = 1, alpha: float = 1, shape: int | Sequence[int] = (), dtype: DTypeLike = 'float32', *, out: Any = None, name: str | None = None) -> NDArray:
    """Counts with mean `mu` and variance `mu + alpha * mu**2`."""
def _random_generalized_negative_binomial_like(data: Any = None, mu: float = 1, alpha: float = 1, shape: int | Sequence[int] = (), dtype: DTypeLike | None = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """Counts with mean `mu` and variance `mu + alpha * mu**2`. It makes `shape` draws for each element of `data`."""
def _random_negative_binomial(k: float = 1, p: float = 1, shape: int | Sequence[int] = (), dtype: DTypeLike = 'float32', *, out: Any = None, name: str | None = None) -> NDArray:
    """The failures before the `k`th success, which has probability `p`."""
def _random_negative_binomial_like(data: Any = None, k: float = 1, p: float = 1, shape: int | Sequence[int] = (), dtype: DTypeLike | None = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """The failures before the `k`th success, which has probability `p`. It makes `shape` draws for each element of `data`."""
def _random_normal(loc: float = 0, scale: float = 1, shape: int | Sequence[int] = (), dtype: DTypeLike = 'float32', *, out: Any = None, name: str | None = None) -> NDArray:
    """Normal, with mean `loc` and standard deviation `scale`."""
def _random_normal_like(data: Any = None, loc: float = 0, scale: float = 1, shape: int | Sequence[int] = (), dtype: DTypeLike | None = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """Normal, with mean `loc` and standard deviation `scale`. It makes `shape` draws for each element of `data`."""
def _random_poisson(lam: float = 1, shape: int | Sequence[int] = (), dtype: DTypeLike = 'float32', *, out: Any = None, name: str | None = None) -> NDArray:
    """Poisson, with mean `lam`."""
def _random_poisson_like(data: Any = None, lam: float = 1, shape: int | Sequence[int] = (), dtype: DTypeLike | None = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """Poisson, with mean `lam`. It makes `shape` draws for each element of `data`."""
def _random_randint(low: float = 0, high: float = 2, shape: int | Sequence[int] = (), dtype: DTypeLike = 'int32', *, out: Any = None, name: str | None = None) -> NDArray:
    """Integers from `low` up to `high`, which is never drawn."""
def _random_randint_like(data: Any = None, low: float = 0, high: float = 2, shape: int | Sequence[int] = (), dtype: DTypeLike | None = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """Integers from `low` up to `high`, which is never drawn. It makes `shape` draws for each element of `data`."""
def _random_uniform(low: float = 0, high: float = 1, shape: int | Sequence[int] = (), dtype: DTypeLike = 'float32', *, out: Any = None, name: str | None = None) -> NDArray:
    """Uniform from `low` up to `high`, which is never drawn."""
def _random_uniform_like(data: Any = None, low: float = 0, high: float = 1, shape: int | Sequence[int] = (), dtype: DTypeLike | None = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """Uniform from `low` up to `high`, which is never drawn. It makes `shape` draws for each element of `data`."""
def _rdiv_scalar(data: Any = None, scalar: float = ..., *, out: Any = None, name: str | None = None) -> NDArray:
    """scalar / data."""
def _recurrent(data: Any = None, i2h_weight: Any = None, h2h_weight: Any = None, i2h_bias: Any = None, h2h_bias: Any = None, sequence_length: Any = None, state: Any = None, state_cell: Any = None, state_size: int = ..., mode: Literal['rnn_relu', 'rnn_tanh', 'lstm', 'gru'] = ..., backwards: bool = False, use_sequence_length: bool = False, use_state: bool = False, *, out: Any = None, name: str | None = None) -> Any:
    """One direction of one layer of `RNN`, with its weights apart. The states start as zeros unless they are given."""
def _remainder(lhs: Any = None, rhs: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """`np.remainder`: as `broadcast_mod`, but of floats it is NaN where `rhs` is 0."""
def _rfloor_divide_scalar(data: Any = None, scalar: float = ..., *, out: Any = None, name: str | None = None) -> NDArray:
    """scalar / data, rounded down."""
def _rminus_scalar(data: Any = None, scalar: float = ..., *, out: Any = None, name: str | None = None) -> NDArray:
    """scalar - data."""
def _rmod_scalar(data: Any = None, scalar: float = ..., *, out: Any = None, name: str | None = None) -> NDArray:
    """scalar % data, which has the sign of data, and is 0 where that is 0."""
def _rnn_param_concat(*data: Any, dim: int = 1, out: Any = None, name: str | None = None) -> NDArray:
    """The arrays joined along the axis `dim`."""
def _round_to_even(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """`np.rint`: the nearest whole number, and at a half the even one."""
def _rpower_scalar(data: Any = None, scalar: float = ..., *, out: Any = None, name: str | None = None) -> NDArray:
    """scalar to the power of data."""
def _sample_cumulative(data: Any = None, count: int = ..., *, out: Any = None, name: str | None = None) -> NDArray:
    """`count` positions, drawn from the cumulative distribution `data`, which rises to 1, by a search for each."""
def _sample_exponential(lam: Any = None, shape: int | Sequence[int] = (), dtype: DTypeLike | None = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """Exponential, with mean 1 / `lam`. It makes `shape` draws for each element of the parameters."""
def _sample_gamma(alpha: Any = None, beta: Any = None, shape: int | Sequence[int] = (), dtype: DTypeLike | None = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """Gamma, with shape `alpha` and scale `beta`. It makes `shape` draws for each element of the parameters."""
def _sample_generalized_negative_binomial(mu: Any = None, alpha: Any = None, shape: int | Sequence[int] = (), dtype: DTypeLike | None = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """Counts with mean `mu` and variance `mu + alpha * mu**2`. It makes `shape` draws for each element of the parameters."""
def _sample_multinomial(data: Any = None, like: Any = None, shape: int | Sequence[int] = (), get_prob: bool = False, dtype: DTypeLike = 'int32', *, out: Any = None, name: str | None = None) -> Any:
    """Positions along the last axis of `data`, drawn in proportion to its values, `shape` times for each run."""
def _sample_negative_binomial(k: Any = None, p: Any = None, shape: int | Sequence[int] = (), dtype: DTypeLike | None = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """The failures before the `k`th success, which has probability `p`. It makes `shape` draws for each element of the parameters."""
def _sample_normal(loc: Any = None, scale: Any = None, shape: int | Sequence[int] = (), dtype: DTypeLike | None = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """Normal, with mean `loc` and standard deviation `scale`. It makes `shape` draws for each element of the parameters."""
def _sample_poisson(lam: Any = None, shape: int | Sequence[int] = (), dtype: DTypeLike | None = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """Poisson, with mean `lam`. It makes `shape` draws for each element of the parameters."""
def _sample_randint(low: Any = None, high: Any = None, shape: int | Sequence[int] = (), dtype: DTypeLike | None = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """Integers from `low` up to `high`, which is never drawn. It makes `shape` draws for each element of the parameters."""
def _sample_uniform(low: Any = None, high: Any = None, shape: int | Sequence[int] = (), dtype: DTypeLike | None = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """Uniform from `low` up to `high`, which is never drawn. It makes `shape` draws for each element of the parameters."""
def _sampled_softmax(queries: Any = None, items: Any = None, ids: Any = None, log_counts: Any = None, temperature: float = 1.0, drawn: int = 0, *, out: Any = None, name: str | None = None) -> NDArray:
    """The loss of `sym.sampled_softmax`, where row i of `items` is the right one for row i of `queries`."""
def _scatter_elemwise_div(lhs: Any = None, rhs: Any = None, idx: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """`lhs` with the values that it stores divided by `rhs`: all of them, or those in the rows in `idx`."""
def _scatter_minus_scalar(data: Any = None, scalar: float = ..., *, out: Any = None, name: str | None = None) -> NDArray:
    """`scalar` taken from each value that `data` stores."""
def _scatter_plus_scalar(data: Any = None, scalar: float = ..., *, out: Any = None, name: str | None = None) -> NDArray:
    """`scalar` added to each value that `data` stores."""
def _shuffle(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """The rows of `data` in a random order."""
def _sign_or_nan(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """`np.sign`: as `sign`, but NaN stays NaN."""
def _sparse_retain(data: Any = None, indices: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """The rows of `data` that `indices` names, in their places, and zeros elsewhere. It stores exactly those rows."""
def _square_sum(data: Any = None, axis: int | Sequence[int] | None = None, keepdims: bool = False, exclude: bool = False, *, out: Any = None, name: str | None = None) -> NDArray:
    """The sum of squares along `axis`, or with `exclude` along all other axes. Over every axis, its shape is (1,)."""
def _step(data: Any = None, is_sequence: bool = ..., *, out: Any = None, name: str | None = None) -> NDArray:
    """Inside a loop's body: this step's slice of a sequence, or the state that starts as `data`."""
def _sub(lhs: Any = None, rhs: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """lhs - rhs, of one shape."""
def _tril(data: Any = None, k: int = 0, *, out: Any = None, name: str | None = None) -> NDArray:
    """Each matrix, with zeros above the diagonal that starts at column `k`. A vector stands for every row."""
def _triu(data: Any = None, k: int = 0, *, out: Any = None, name: str | None = None) -> NDArray:
    """Each matrix, with zeros below the diagonal that starts at column `k`. A vector stands for every row."""
def _where(condition: Any = None, x: Any = None, y: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """`np.where`: as `where`, but a vector of conditions broadcasts like any other operand."""
def _zeros(shape: int | Sequence[int] = ..., dtype: DTypeLike = 'float32', *, out: Any = None, name: str | None = None) -> NDArray:
    """An array of zeros."""
