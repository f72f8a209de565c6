# Generated from the operators' records by `python -m tools.generate`. Do not edit.
# ruff: noqa
# fmt: off
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from numpy.typing import DTypeLike

from graphc._calling.arithmetic import Arithmetic
from graphc.ndarray._array import NDArray

__all__ = ['Activation', 'BatchNorm', 'BatchNorm_v1', 'BlockGrad', 'Cast', 'Concat', 'Convolution', 'Convolution_v1', 'Dropout', 'ElementWiseSum', 'Embedding', 'Flatten', 'FullyConnected', 'L2Normalization', 'LayerNorm', 'LeakyReLU', 'LinearRegressionOutput', 'LogisticRegressionOutput', 'MAERegressionOutput', 'MakeLoss', 'Pooling', 'Pooling_v1', 'RNN', 'Reshape', 'SequenceLast', 'SequenceMask', 'SliceChannel', 'Softmax', 'SoftmaxOutput', 'SwapAxis', 'abs', 'adagrad_update', 'adam_update', 'add_n', 'arccos', 'arccosh', 'arcsin', 'arcsinh', 'arctan', 'arctanh', 'argmax', 'argmin', 'argsort', 'batch_dot', 'broadcast_add', 'broadcast_axes', 'broadcast_axis', 'broadcast_div', 'broadcast_equal', 'broadcast_floor_divide', 'broadcast_greater', 'broadcast_greater_equal', 'broadcast_hypot', 'broadcast_lesser', 'broadcast_lesser_equal', 'broadcast_like', 'broadcast_logical_and', 'broadcast_logical_or', 'broadcast_logical_xor', 'broadcast_maximum', 'broadcast_minimum', 'broadcast_minus', 'broadcast_mod', 'broadcast_mul', 'broadcast_not_equal', 'broadcast_plus', 'broadcast_power', 'broadcast_sub', 'broadcast_to', 'cast', 'cast_storage', 'cbrt', 'ceil', 'clip', 'concat', 'cos', 'cosh', 'crop', 'cumsum', 'degrees', 'dot', 'einsum', 'elemwise_add', 'elemwise_div', 'elemwise_mul', 'elemwise_sub', 'embedding_bag', 'erf', 'exp', 'expand_dims', 'expm1', 'fix', 'flatten', 'flip', 'floor', 'ftrl_update', 'gamma', 'gammaln', 'gather_nd', 'gelu', 'hard_sigmoid', 'identity', 'isfinite', 'isnan', 'log', 'log10', 'log1p', 'log2', 'log_sigmoid', 'log_softmax', 'logical_not', 'logsumexp', 'make_loss', 'max', 'max_axis', 'mean', 'min', 'min_axis', 'nan_to_num', 'negative', 'norm', 'one_hot', 'ones_like', 'pick', 'radians', 'rcbrt', 'reciprocal', 'relu', 'repeat', 'reshape', 'reshape_like', 'retain', 'reverse', 'rint', 'rmsprop_update', 'rmspropalex_update', 'round', 'rsqrt', 'scatter_add', 'scatter_div', 'segment_sum', 'sgd_mom_update', 'sgd_update', 'sigmoid', 'sign', 'sin', 'sinh', 'slice', 'slice_axis', 'slice_like', 'smooth_l1', 'softmax', 'softplus', 'softsign', 'sort', 'split', 'sqrt', 'square', 'squeeze', 'stack', 'stop_gradient', 'sum', 'sum_axis', 'swapaxes', 'take', 'tan', 'tanh', 'tile', 'topk', 'transpose', 'trunc', 'where', 'zeros_like', 'add', 'subtract', 'multiply', 'divide', 'true_divide', 'modulo', 'floor_divide', 'power', 'pow', 'maximum', 'minimum', 'hypot', 'equal', 'not_equal', 'greater', 'lesser', 'greater_equal', 'lesser_equal', 'logical_and', 'logical_or', 'logical_xor']

def Activation(data: Any = None, act_type: Literal['relu', 'sigmoid', 'softrelu', 'softsign', 'tanh'] = ..., *, out: Any = None, name: str | None = None) -> NDArray:
    """The function that `act_type` names, of each element. "softrelu" is log(1 + exp(x))."""
def BatchNorm(data: Any = None, gamma: Any = None, beta: Any = None, moving_mean: Any = None, moving_var: Any = None, eps: float = 0.001, momentum: float = 0.9, fix_gamma: bool = True, use_global_stats: bool = False, output_mean_var: bool = False, axis: int = 1, *, out: Any = None, name: str | None = None) -> NDArray:
    """(x - mean) / sqrt(variance + eps) * gamma + beta, for each channel along `axis`."""
def BatchNorm_v1(data: Any = None, gamma: Any = None, beta: Any = None, moving_mean: Any = None, moving_var: Any = None, eps: float = 0.001, momentum: float = 0.9, fix_gamma: bool = True, use_global_stats: bool = False, output_mean_var: bool = False, axis: int = 1, *, out: Any = None, name: str | None = None) -> NDArray:
    """(x - mean) / sqrt(variance + eps) * gamma + beta, for each channel along `axis`."""
def BlockGrad(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """The same values, through which no gradient passes."""
def Cast(data: Any = None, dtype: DTypeLike = ..., *, out: Any = None, name: str | None = None) -> NDArray:
    """The values in another dtype. A float becomes an integer by losing its fraction, and a bool by not being 0."""
def Concat(*data: Any, dim: int = 1, out: Any = None, name: str | None = None) -> NDArray:
    """The arrays joined along the axis `dim`."""
def Convolution(data: Any = None, weight: Any = None, bias: Any = None, kernel: int | Sequence[int] = ..., stride: int | Sequence[int] = (), dilate: int | Sequence[int] = (), pad: int | Sequence[int] = (), num_filter: int = ..., num_group: int = 1, no_bias: bool = False, layout: Literal['NCW', 'NCHW', 'NWC', 'NHWC'] | None = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """Each filter's weighted sum over each window, plus `bias`. `kernel` has one or two sizes."""
def Convolution_v1(data: Any = None, weight: Any = None, bias: Any = None, kernel: int | Sequence[int] = ..., stride: int | Sequence[int] = (), dilate: int | Sequence[int] = (), pad: int | Sequence[int] = (), num_filter: int = ..., num_group: int = 1, no_bias: bool = False, layout: Literal['NCW', 'NCHW', 'NWC', 'NHWC'] | None = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """Each filter's weighted sum over each window, plus `bias`. `kernel` has one or two sizes."""
def Dropout(data: Any = None, p: float = 0.5, mode: Literal['training', 'always'] = 'training', axes: int | Sequence[int] = (), *, out: Any = None, name: str | None = None) -> NDArray:
    """In training, or with `mode="always"`, each element is zero with probability `p`, and else divided by 1 - p."""
def ElementWiseSum(*args: Any, out: Any = None, name: str | None = None) -> NDArray:
    """The sum of any number of arrays of one shape."""
def Embedding(data: Any = None, weight: Any = None, input_dim: int | None = None, output_dim: int | None = None, dtype: DTypeLike | None = None, sparse_grad: bool | None = None, mode: Literal['raise', 'clip', 'wrap'] = 'raise', padding_id: int | None = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """The rows of the `input_dim` x `output_dim` table `weight` at the ids in `data`."""
def Flatten(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """A matrix with one row for each index of the first axis."""
def FullyConnected(data: Any = None, weight: Any = None, bias: Any = None, num_hidden: int = ..., no_bias: bool = False, flatten: bool = True, *, out: Any = None, name: str | None = None) -> NDArray:
    """`data @ weight.T + bias`, over all axes of `data` but the first, or without `flatten` over its last."""
def L2Normalization(data: Any = None, eps: float = 1e-10, mode: Literal['instance', 'channel', 'spatial'] = 'instance', *, out: Any = None, name: str | None = None) -> NDArray:
    """x / sqrt(sum(x²) + eps), summed over all axes but the first, over axis 1 ("channel"), or over those after it."""
def LayerNorm(data: Any = None, gamma: Any = None, beta: Any = None, axis: int = -1, eps: float = 1e-05, output_mean_var: bool = False, *, out: Any = None, name: str | None = None) -> NDArray:
    """(x - mean) / sqrt(variance + eps) * gamma + beta, with the mean and biased variance of each run along `axis`."""
def LeakyReLU(data: Any = None, gamma: Any = None, act_type: Literal['elu', 'gelu', 'leaky', 'prelu', 'rrelu', 'selu'] = 'leaky', slope: float = 0.25, lower_bound: float = 0.125, upper_bound: float = 0.334, *, out: Any = None, name: str | None = None) -> NDArray:
    """A rectifier that lets something of a negative x through."""
def LinearRegressionOutput(data: Any = None, label: Any = None, grad_scale: float = 1.0, weight: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """`data`, as the prediction of a squared loss: its gradient is data - label."""
def LogisticRegressionOutput(data: Any = None, label: Any = None, grad_scale: float = 1.0, weight: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """sigmoid(data), as the prediction of a logistic loss: the gradient of `data` is sigmoid(data) - label."""
def MAERegressionOutput(data: Any = None, label: Any = None, grad_scale: float = 1.0, weight: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """`data`, as the prediction of an absolute loss: its gradient is the sign of data - label."""
def MakeLoss(data: Any = None, grad_scale: float = 1.0, valid_thresh: float = 0.0, normalization: Literal['null', 'batch', 'valid'] = 'null', weight: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """The same values, as a loss to minimise: each gets the gradient `grad_scale`, whatever the head gradient."""
def Pooling(data: Any = None, kernel: int | Sequence[int] = (), pool_type: Literal['max', 'avg', 'sum'] = 'max', global_pool: bool = False, pooling_convention: Literal['valid', 'full'] = 'valid', stride: int | Sequence[int] = (), pad: int | Sequence[int] = (), count_include_pad: bool | None = None, layout: Literal['NCW', 'NCHW', 'NWC', 'NHWC'] | None = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """The maximum, mean or sum of each window of each channel. `data` is laid out as for `Convolution`."""
def Pooling_v1(data: Any = None, kernel: int | Sequence[int] = (), pool_type: Literal['max', 'avg', 'sum'] = 'max', global_pool: bool = False, pooling_convention: Literal['valid', 'full'] = 'valid', stride: int | Sequence[int] = (), pad: int | Sequence[int] = (), count_include_pad: bool | None = None, layout: Literal['NCW', 'NCHW', 'NWC', 'NHWC'] | None = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """The maximum, mean or sum of each window of each channel. `data` is laid out as for `Convolution`."""
def RNN(data: Any = None, parameters: Any = None, state: Any = None, state_cell: Any = None, sequence_length: Any = None, state_size: int = ..., num_layers: int = ..., bidirectional: bool = False, mode: Literal['rnn_relu', 'rnn_tanh', 'lstm', 'gru'] = ..., p: float = 0.0, state_outputs: bool = False, use_sequence_length: bool = False, *, out: Any = None, name: str | None = None) -> Any:
    """Recurrent layers over `data` of (steps, batch, features). With `state_outputs`, the last states come too."""
def Reshape(data: Any = None, shape: int | Sequence[int] = (), reverse: bool = False, target_shape: int | Sequence[int] = (), keep_highest: bool = False, *, out: Any = None, name: str | None = None) -> NDArray:
    """The same elements, in C order, in another shape."""
def SequenceLast(data: Any = None, sequence_length: Any = None, use_sequence_length: bool = False, axis: int = 0, *, out: Any = None, name: str | None = None) -> NDArray:
    """The last step of each sequence, or zeros for an empty one. Time is `axis`, 0 or 1, and the batch is the other."""
def SequenceMask(data: Any = None, sequence_length: Any = None, use_sequence_length: bool = False, value: float = 0, axis: int = 0, *, out: Any = None, name: str | None = None) -> NDArray:
    """`data`, with `value` past the end of each sequence. Time is `axis`, 0 or 1, and the batch is the other."""
def SliceChannel(data: Any = None, num_outputs: int = ..., axis: int = 1, squeeze_axis: bool = False, *, out: Any = None, name: str | None = None) -> Any:
    """`num_outputs` equal parts along `axis`. `squeeze_axis` drops that axis from parts of length 1."""
def Softmax(data: Any = None, label: Any = None, grad_scale: float = 1.0, ignore_label: float = -1.0, multi_output: bool = False, use_ignore: bool = False, preserve_shape: bool = False, normalization: Literal['null', 'batch', 'valid'] = 'null', out_grad: bool = False, smooth_alpha: float = 0.0, weight: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """softmax(data), as the prediction of a cross-entropy loss: the gradient of `data` is softmax(data) - target."""
def SoftmaxOutput(data: Any = None, label: Any = None, grad_scale: float = 1.0, ignore_label: float = -1.0, multi_output: bool = False, use_ignore: bool = False, preserve_shape: bool = False, normalization: Literal['null', 'batch', 'valid'] = 'null', out_grad: bool = False, smooth_alpha: float = 0.0, weight: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """softmax(data), as the prediction of a cross-entropy loss: the gradient of `data` is softmax(data) - target."""
def SwapAxis(data: Any = None, dim1: int = 0, dim2: int = 0, *, out: Any = None, name: str | None = None) -> NDArray:
    """The array with two axes exchanged."""
def abs(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """The absolute value."""
def adagrad_update(weight: Any = None, grad: Any = None, history: Any = None, lr: float = ..., epsilon: float = 1e-07, wd: float = 0.0, rescale_grad: float = 1.0, clip_gradient: float = -1.0, *, out: Any = None, name: str | None = None) -> NDArray:
    """One step of `optimizer.AdaGrad`. It is lazy if `history` has the weight's storage type."""
def adam_update(weight: Any = None, grad: Any = None, mean: Any = None, var: Any = None, lr: float = ..., beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 1e-08, wd: float = 0.0, rescale_grad: float = 1.0, clip_gradient: float = -1.0, lazy_update: bool = True, *, out: Any = None, name: str | None = None) -> NDArray:
    """One step of `optimizer.Adam`, without its bias correction, which the caller puts into `lr`."""
def add_n(*args: Any, out: Any = None, name: str | None = None) -> NDArray:
    """The sum of any number of arrays of one shape."""
def arccos(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """The inverse cosine."""
def arccosh(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """The inverse hyperbolic cosine."""
def arcsin(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """The inverse sine."""
def arcsinh(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """The inverse hyperbolic sine."""
def arctan(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """The inverse tangent."""
def arctanh(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """The inverse hyperbolic tangent."""
def argmax(data: Any = None, axis: int | None = None, keepdims: bool = False, dtype: DTypeLike | None = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """The position of the first largest element along `axis`, or in the flat array. Its dtype is `dtype`, or that of `data`."""
def argmin(data: Any = None, axis: int | None = None, keepdims: bool = False, dtype: DTypeLike | None = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """The position of the first smallest element along `axis`, or in the flat array. Its dtype is `dtype`, or that of `data`."""
def argsort(data: Any = None, axis: int | None = -1, is_ascend: bool = True, dtype: DTypeLike = 'float32', *, out: Any = None, name: str | None = None) -> NDArray:
    """The positions, in `dtype`, from which `sort` takes its elements. Ties keep their order."""
def batch_dot(lhs: Any = None, rhs: Any = None, transpose_a: bool = False, transpose_b: bool = False, forward_stype: Literal['default', 'row_sparse', 'csr'] | None = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """The product of each pair of matrices, which lie along the last two axes."""
def broadcast_add(lhs: Any = None, rhs: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """lhs + rhs, with broadcasting."""
def broadcast_axes(data: Any = None, axis: int | Sequence[int] = (), size: int | Sequence[int] = (), *, out: Any = None, name: str | None = None) -> NDArray:
    """The array with each axis in `axis`, which has length 1, repeated to its `size`."""
def broadcast_axis(data: Any = None, axis: int | Sequence[int] = (), size: int | Sequence[int] = (), *, out: Any = None, name: str | None = None) -> NDArray:
    """The array with each axis in `axis`, which has length 1, repeated to its `size`."""
def broadcast_div(lhs: Any = None, rhs: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """lhs / rhs, with broadcasting."""
def broadcast_equal(lhs: Any = None, rhs: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """1 where lhs == rhs, else 0, with broadcasting."""
def broadcast_floor_divide(lhs: Any = None, rhs: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """lhs / rhs, rounded down, with broadcasting."""
def broadcast_greater(lhs: Any = None, rhs: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """1 where lhs > rhs, else 0, with broadcasting."""
def broadcast_greater_equal(lhs: Any = None, rhs: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """1 where lhs >= rhs, else 0, with broadcasting."""
def broadcast_hypot(lhs: Any = None, rhs: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """sqrt(lhs² + rhs²), with broadcasting."""
def broadcast_lesser(lhs: Any = None, rhs: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """1 where lhs < rhs, else 0, with broadcasting."""
def broadcast_lesser_equal(lhs: Any = None, rhs: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """1 where lhs <= rhs, else 0, with broadcasting."""
def broadcast_like(lhs: Any = None, rhs: Any = None, lhs_axes: int | Sequence[int] | None = None, rhs_axes: int | Sequence[int] | None = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """`lhs` broadcast to the shape of `rhs`, or its `lhs_axes` to the lengths of the `rhs_axes` of `rhs`."""
def broadcast_logical_and(lhs: Any = None, rhs: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """1 where both lhs and rhs are nonzero, else 0, with broadcasting."""
def broadcast_logical_or(lhs: Any = None, rhs: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """1 where lhs or rhs is nonzero, else 0, with broadcasting."""
def broadcast_logical_xor(lhs: Any = None, rhs: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """1 where just one of lhs and rhs is nonzero, else 0, with broadcasting."""
def broadcast_maximum(lhs: Any = None, rhs: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """The larger of lhs and rhs; at a tie lhs gets the gradient, with broadcasting."""
def broadcast_minimum(lhs: Any = None, rhs: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """The smaller of lhs and rhs; at a tie lhs gets the gradient, with broadcasting."""
def broadcast_minus(lhs: Any = None, rhs: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """lhs - rhs, with broadcasting."""
def broadcast_mod(lhs: Any = None, rhs: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """lhs % rhs, which has the sign of rhs, and is 0 where that is 0, with broadcasting."""
def broadcast_mul(lhs: Any = None, rhs: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """lhs * rhs, with broadcasting."""
def broadcast_not_equal(lhs: Any = None, rhs: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """1 where lhs != rhs, else 0, with broadcasting."""
def broadcast_plus(lhs: Any = None, rhs: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """lhs + rhs, with broadcasting."""
def broadcast_power(lhs: Any = None, rhs: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """lhs to the power of rhs, with broadcasting."""
def broadcast_sub(lhs: Any = None, rhs: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """lhs - rhs, with broadcasting."""
def broadcast_to(data: Any = None, shape: int | Sequence[int] = ..., *, out: Any = None, name: str | None = None) -> NDArray:
    """The array repeated along its axes of length 1, to `shape`, in which 0 keeps a dimension."""
def cast(data: Any = None, dtype: DTypeLike = ..., *, out: Any = None, name: str | None = None) -> NDArray:
    """The values in another dtype. A float becomes an integer by losing its fraction, and a bool by not being 0."""
def cast_storage(data: Any = None, stype: Literal['default', 'row_sparse', 'csr'] = ..., *, out: Any = None, name: str | None = None) -> NDArray:
    """The same values in another storage type. The conversion is the user's own, so it is no fallback."""
def cbrt(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """The cube root."""
def ceil(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """The smallest whole number that is at least x."""
def clip(data: Any = None, a_min: float | None = None, a_max: float | None = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """x, limited to the range from `a_min` to `a_max`. The gradient passes within the range, ends included."""
def concat(*data: Any, dim: int = 1, out: Any = None, name: str | None = None) -> NDArray:
    """The arrays joined along the axis `dim`."""
def cos(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """The cosine of x, in radians."""
def cosh(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """The hyperbolic cosine."""
def crop(data: Any = None, begin: int | Sequence[int | None] = ..., end: int | Sequence[int | None] = ..., step: int | Sequence[int | None] = (), *, out: Any = None, name: str | None = None) -> NDArray:
    """`data[begin[0]:end[0]:step[0], begin[1]:end[1]:step[1], ...]`."""
def cumsum(a: Any = None, axis: int | None = None, dtype: DTypeLike | None = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """Each element plus all before it along `axis`, or in the flat array."""
def degrees(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """Radians as degrees."""
def dot(lhs: Any = None, rhs: Any = None, transpose_a: bool = False, transpose_b: bool = False, forward_stype: Literal['default', 'row_sparse', 'csr'] | None = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """The sum of products over the last axis of `lhs` and the first of `rhs`."""
def einsum(subscripts: str = ..., *operands: Any, out: Any = None, name: str | None = None) -> NDArray:
    """`np.einsum`: sums of products over named axes, as in `einsum("bqd,bkd->bqk", queries, keys)`."""
def elemwise_add(lhs: Any = None, rhs: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """lhs + rhs, of one shape."""
def elemwise_div(lhs: Any = None, rhs: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """lhs / rhs, of one shape."""
def elemwise_mul(lhs: Any = None, rhs: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """lhs * rhs, of one shape."""
def elemwise_sub(lhs: Any = None, rhs: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """lhs - rhs, of one shape."""
def embedding_bag(data: Any = None, weight: Any = None, per_id_weights: Any = None, input_dim: int | None = None, output_dim: int | None = None, mode: Literal['sum', 'mean', 'max'] = 'sum', padding_id: int | None = None, dtype: DTypeLike | None = None, sparse_grad: bool | None = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """The sum, mean or max of the rows of `weight` over each bag of ids, which lies along the last axis of `data`."""
def erf(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """The error function."""
def exp(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """e to the power of x."""
def expand_dims(data: Any = None, axis: int = ..., *, out: Any = None, name: str | None = None) -> NDArray:
    """The array with a new axis of length 1 at `axis`."""
def expm1(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """exp(x) - 1, accurate near zero."""
def fix(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """x rounded towards zero, as by `trunc`."""
def flatten(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """A matrix with one row for each index of the first axis."""
def flip(data: Any = None, axis: int | Sequence[int] = ..., *, out: Any = None, name: str | None = None) -> NDArray:
    """The elements in reverse order along each axis in `axis`."""
def floor(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """The largest whole number that is at most x."""
def ftrl_update(weight: Any = None, grad: Any = None, z: Any = None, n: Any = None, lr: float = ..., lamda1: float = 0.01, beta: float = 1.0, wd: float = 0.0, rescale_grad: float = 1.0, clip_gradient: float = -1.0, *, out: Any = None, name: str | None = None) -> NDArray:
    """One step of `optimizer.Ftrl`. It is lazy if all its inputs are row_sparse."""
def gamma(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """The gamma function."""
def gammaln(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """The logarithm of the absolute value of the gamma function."""
def gather_nd(data: Any = None, indices: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """`data[indices[0], indices[1], ...]`. A negative id counts from the end, and one out of range is an error."""
def gelu(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """x times the standard normal distribution function at x."""
def hard_sigmoid(data: Any = None, alpha: float = 0.2, beta: float = 0.5, *, out: Any = None, name: str | None = None) -> NDArray:
    """alpha * x + beta, limited to the range from 0 to 1."""
def identity(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """The same values."""
def isfinite(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """The mask of the elements that are neither NaN nor infinite."""
def isnan(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """The mask of the elements that are NaN."""
def log(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """The natural logarithm."""
def log10(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """The logarithm to base 10."""
def log1p(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """log(1 + x), accurate near zero."""
def log2(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """The logarithm to base 2."""
def log_sigmoid(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """log(sigmoid(x)), accurate where that is tiny."""
def log_softmax(data: Any = None, axis: int = -1, temperature: float | None = None, dtype: DTypeLike | None = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """The logarithm of `softmax`, accurate where that is tiny."""
def logical_not(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """1 where x is zero, and 0 elsewhere."""
def logsumexp(data: Any = None, axis: int | Sequence[int] | None = None, keepdims: bool = False, exclude: bool = False, *, out: Any = None, name: str | None = None) -> NDArray:
    """log(sum(exp(x))), which does not overflow, along `axis`, or with `exclude` along all other axes. Over every axis, its shape is (1,)."""
def make_loss(data: Any = None, grad_scale: float = 1.0, valid_thresh: float = 0.0, normalization: Literal['null', 'batch', 'valid'] = 'null', weight: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """The same values, as a loss to minimise: each gets the gradient `grad_scale`, whatever the head gradient."""
def max(data: Any = None, axis: int | Sequence[int] | None = None, keepdims: bool = False, exclude: bool = False, stored: bool = False, *, out: Any = None, name: str | None = None) -> NDArray:
    """The largest element along `axis`, or with `exclude` along all other axes. Over every axis, its shape is (1,). With `stored`, only the values that a sparse array stores count, and none give 0."""
def max_axis(data: Any = None, axis: int | Sequence[int] | None = None, keepdims: bool = False, exclude: bool = False, stored: bool = False, *, out: Any = None, name: str | None = None) -> NDArray:
    """The largest element along `axis`, or with `exclude` along all other axes. Over every axis, its shape is (1,). With `stored`, only the values that a sparse array stores count, and none give 0."""
def mean(data: Any = None, axis: int | Sequence[int] | None = None, keepdims: bool = False, exclude: bool = False, stored: bool = False, *, out: Any = None, name: str | None = None) -> NDArray:
    """The mean along `axis`, or with `exclude` along all other axes. Over every axis, its shape is (1,). With `stored`, only the values that a sparse array stores count, and none give 0."""
def min(data: Any = None, axis: int | Sequence[int] | None = None, keepdims: bool = False, exclude: bool = False, stored: bool = False, *, out: Any = None, name: str | None = None) -> NDArray:
    """The smallest element along `axis`, or with `exclude` along all other axes. Over every axis, its shape is (1,). With `stored`, only the values that a sparse array stores count, and none give 0."""
def min_axis(data: Any = None, axis: int | Sequence[int] | None = None, keepdims: bool = False, exclude: bool = False, stored: bool = False, *, out: Any = None, name: str | None = None) -> NDArray:
    """The smallest element along `axis`, or with `exclude` along all other axes. Over every axis, its shape is (1,). With `stored`, only the values that a sparse array stores count, and none give 0."""
def nan_to_num(data: Any = None, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """x, with `nan` in place of NaN, and `posinf` and `neginf`, by default the dtype's extremes, for the infinities."""
def negative(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """-x."""
def norm(data: Any = None, ord: int = 2, axis: int | Sequence[int] | None = None, out_dtype: DTypeLike | None = None, keepdims: bool = False, *, out: Any = None, name: str | None = None) -> NDArray:
    """The L1 or L2 norm of the elements along `axis`, or of all of them. Its gradient at zero is zero."""
def one_hot(indices: Any = None, depth: int = ..., on_value: float = 1, off_value: float = 0, dtype: DTypeLike = 'float32', mode: Literal['raise', 'ignore'] = 'raise', *, out: Any = None, name: str | None = None) -> NDArray:
    """A new last axis that holds `on_value` at each id and `off_value` elsewhere."""
def ones_like(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """Ones with the shape and dtype of `data`."""
def pick(data: Any = None, index: Any = None, axis: int = -1, keepdims: bool = False, mode: Literal['raise', 'clip', 'wrap'] = 'raise', *, out: Any = None, name: str | None = None) -> NDArray:
    """One element from each run along `axis`. `index` has the shape of the other axes."""
def radians(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """Degrees as radians."""
def rcbrt(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """1 / cbrt(x)."""
def reciprocal(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """1 / x."""
def relu(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """max(x, 0). The gradient at 0 is 0."""
def repeat(data: Any = None, repeats: int = ..., axis: int | None = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """Each element `repeats` times in a row, along `axis` or in the flattened array."""
def reshape(data: Any = None, shape: int | Sequence[int] = (), reverse: bool = False, target_shape: int | Sequence[int] = (), keep_highest: bool = False, *, out: Any = None, name: str | None = None) -> NDArray:
    """The same elements, in C order, in another shape."""
def reshape_like(lhs: Any = None, rhs: Any = None, lhs_begin: int | None = None, lhs_end: int | None = None, rhs_begin: int | None = None, rhs_end: int | None = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """`lhs` in the shape of `rhs`, or with its axes `lhs_begin:lhs_end` in the shape of `rhs_begin:rhs_end`."""
def retain(data: Any = None, indices: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """The rows of `data` that `indices` names, in their places, and zeros elsewhere. It stores exactly those rows."""
def reverse(data: Any = None, axis: int | Sequence[int] = ..., *, out: Any = None, name: str | None = None) -> NDArray:
    """The elements in reverse order along each axis in `axis`."""
def rint(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """The nearest whole number. Halves go down."""
def rmsprop_update(weight: Any = None, grad: Any = None, n: Any = None, lr: float = ..., gamma1: float = 0.95, epsilon: float = 1e-08, wd: float = 0.0, rescale_grad: float = 1.0, clip_gradient: float = -1.0, clip_weights: float = -1.0, *, out: Any = None, name: str | None = None) -> NDArray:
    """One step of `optimizer.RMSProp`. It is never lazy."""
def rmspropalex_update(weight: Any = None, grad: Any = None, n: Any = None, g: Any = None, delta: Any = None, lr: float = ..., gamma1: float = 0.95, gamma2: float = 0.9, epsilon: float = 1e-08, wd: float = 0.0, rescale_grad: float = 1.0, clip_gradient: float = -1.0, clip_weights: float = -1.0, *, out: Any = None, name: str | None = None) -> NDArray:
    """One step of `optimizer.RMSProp(centered=True)`. It is never lazy."""
def round(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """The nearest whole number. Halves go away from zero."""
def rsqrt(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """1 / sqrt(x)."""
def scatter_add(lhs: Any = None, scalar: float = ..., idx: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """`lhs` with `scalar` added to the rows in `idx`, or without `idx` to the values that it stores."""
def scatter_div(lhs: Any = None, rhs: Any = None, idx: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """`lhs` with the values that it stores divided by `rhs`: all of them, or those in the rows in `idx`."""
def segment_sum(data: Any = None, segment_ids: Any = None, num_segments: int = ..., *, out: Any = None, name: str | None = None) -> NDArray:
    """`num_segments` rows, each the sum of the rows of `data` that have its id. The ids may be in any order."""
def sgd_mom_update(weight: Any = None, grad: Any = None, mom: Any = None, lr: float = ..., momentum: float = 0.0, wd: float = 0.0, rescale_grad: float = 1.0, clip_gradient: float = -1.0, lazy_update: bool = True, *, out: Any = None, name: str | None = None) -> NDArray:
    """One step of `optimizer.SGD`. It is lazy only if `mom` has the weight's storage type."""
def sgd_update(weight: Any = None, grad: Any = None, lr: float = ..., wd: float = 0.0, rescale_grad: float = 1.0, clip_gradient: float = -1.0, lazy_update: bool = True, *, out: Any = None, name: str | None = None) -> NDArray:
    """One step of `optimizer.SGD` without momentum."""
def sigmoid(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """1 / (1 + exp(-x))."""
def sign(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """-1, 0 or 1, by the sign of x."""
def sin(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """The sine of x, in radians."""
def sinh(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """The hyperbolic sine."""
def slice(data: Any = None, begin: int | Sequence[int | None] = ..., end: int | Sequence[int | None] = ..., step: int | Sequence[int | None] = (), *, out: Any = None, name: str | None = None) -> NDArray:
    """`data[begin[0]:end[0]:step[0], begin[1]:end[1]:step[1], ...]`."""
def slice_axis(data: Any = None, axis: int = ..., begin: int = ..., end: int | None = ..., *, out: Any = None, name: str | None = None) -> NDArray:
    """The elements from `begin` up to `end` along one axis. Bounds beyond the axis are an error."""
def slice_like(data: Any = None, shape_like: Any = None, axes: int | Sequence[int] = (), *, out: Any = None, name: str | None = None) -> NDArray:
    """The start of `data`, as long as `shape_like` on each of `axes`, or on all. Negative axes count in `data`."""
def smooth_l1(data: Any = None, scalar: float = 1.0, *, out: Any = None, name: str | None = None) -> NDArray:
    """The Huber loss: (scalar * x)² / 2 where |x| < 1 / scalar², and |x| - 0.5 / scalar² beyond."""
def softmax(data: Any = None, length: Any = None, axis: int = -1, temperature: float | None = None, dtype: DTypeLike | None = None, use_length: bool = False, stored: bool = False, *, out: Any = None, name: str | None = None) -> NDArray:
    """exp(x / temperature), scaled to sum to 1 along `axis`."""
def softplus(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """log(1 + exp(x)), which does not overflow."""
def softsign(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """x / (1 + |x|)."""
def sort(data: Any = None, axis: int | None = -1, is_ascend: bool = True, *, out: Any = None, name: str | None = None) -> NDArray:
    """The elements in order along `axis`, or with `axis=None` those of the flat array. NaN is the largest."""
def split(data: Any = None, num_outputs: int = ..., axis: int = 1, squeeze_axis: bool = False, *, out: Any = None, name: str | None = None) -> Any:
    """`num_outputs` equal parts along `axis`. `squeeze_axis` drops that axis from parts of length 1."""
def sqrt(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """The square root."""
def square(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """x * x."""
def squeeze(data: Any = None, axis: int | Sequence[int] | None = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """The array without the axes in `axis`, which have length 1, or without all that have."""
def stack(*data: Any, axis: int = 0, out: Any = None, name: str | None = None) -> NDArray:
    """Arrays of one shape, joined along a new axis."""
def stop_gradient(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """The same values, through which no gradient passes."""
def sum(data: Any = None, axis: int | Sequence[int] | None = None, keepdims: bool = False, exclude: bool = False, *, out: Any = None, name: str | None = None) -> NDArray:
    """The sum along `axis`, or with `exclude` along all other axes. Over every axis, its shape is (1,)."""
def sum_axis(data: Any = None, axis: int | Sequence[int] | None = None, keepdims: bool = False, exclude: bool = False, *, out: Any = None, name: str | None = None) -> NDArray:
    """The sum along `axis`, or with `exclude` along all other axes. Over every axis, its shape is (1,)."""
def swapaxes(data: Any = None, dim1: int = 0, dim2: int = 0, *, out: Any = None, name: str | None = None) -> NDArray:
    """The array with two axes exchanged."""
def take(a: Any = None, indices: Any = None, axis: int = 0, mode: Literal['raise', 'clip', 'wrap'] = 'raise', padding_id: int | None = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """The slices of `a` along `axis` at `indices`. An id out of range is an error, is clipped, or wraps, by `mode`."""
def tan(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """The tangent of x, in radians."""
def tanh(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """The hyperbolic tangent."""
def tile(data: Any = None, reps: int | Sequence[int] = ..., *, out: Any = None, name: str | None = None) -> NDArray:
    """The whole array, repeated `reps` times along each axis."""
def topk(data: Any = None, axis: int | None = -1, k: int = 1, ret_typ: Literal['value', 'indices', 'mask', 'both'] = 'indices', is_ascend: bool = False, dtype: DTypeLike = 'float32', exclude: Any = None, *, out: Any = None, name: str | None = None) -> Any:
    """The `k` largest elements along `axis`, best first: their positions, their values, both, or a mask of them."""
def transpose(data: Any = None, axes: int | Sequence[int] = (), *, out: Any = None, name: str | None = None) -> NDArray:
    """The axes in the order of `axes`, or reversed."""
def trunc(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """x without its fraction."""
def where(condition: Any = None, x: Any = None, y: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """`x` where `condition` is nonzero, and `y` elsewhere, with broadcasting. A vector of conditions chooses rows."""
def zeros_like(data: Any = None, *, out: Any = None, name: str | None = None) -> NDArray:
    """Zeros with the shape, dtype and storage type of `data`."""
def add(lhs: Any, rhs: Any, *, out: Any = None, name: str | None = None) -> NDArray:
    """lhs + rhs, with broadcasting."""
def subtract(lhs: Any, rhs: Any, *, out: Any = None, name: str | None = None) -> NDArray:
    """lhs - rhs, with broadcasting."""
def multiply(lhs: Any, rhs: Any, *, out: Any = None, name: str | None = None) -> NDArray:
    """lhs * rhs, with broadcasting."""
def divide(lhs: Any, rhs: Any, *, out: Any = None, name: str | None = None) -> NDArray:
    """lhs / rhs, with broadcasting."""
def true_divide(lhs: Any, rhs: Any, *, out: Any = None, name: str | None = None) -> NDArray:
    """lhs / rhs, with broadcasting."""
def modulo(lhs: Any, rhs: Any, *, out: Any = None, name: str | None = None) -> NDArray:
    """lhs % rhs, which has the sign of rhs, and is 0 where that is 0, with broadcasting."""
def floor_divide(lhs: Any, rhs: Any, *, out: Any = None, name: str | None = None) -> NDArray:
    """lhs / rhs, rounded down, with broadcasting."""
def power(lhs: Any, rhs: Any, *, out: Any = None, name: str | None = None) -> NDArray:
    """lhs to the power of rhs, with broadcasting."""
def pow(lhs: Any, rhs: Any, *, out: Any = None, name: str | None = None) -> NDArray:
    """lhs to the power of rhs, with broadcasting."""
def maximum(lhs: Any, rhs: Any, *, out: Any = None, name: str | None = None) -> NDArray:
    """The larger of lhs and rhs; at a tie lhs gets the gradient, with broadcasting."""
def minimum(lhs: Any, rhs: Any, *, out: Any = None, name: str | None = None) -> NDArray:
    """The smaller of lhs and rhs; at a tie lhs gets the gradient, with broadcasting."""
def hypot(lhs: Any, rhs: Any, *, out: Any = None, name: str | None = None) -> NDArray:
    """sqrt(lhs² + rhs²), with broadcasting."""
def equal(lhs: Any, rhs: Any, *, out: Any = None, name: str | None = None) -> NDArray:
    """1 where lhs == rhs, else 0, with broadcasting. With `boolean`, the result is a mask."""
def not_equal(lhs: Any, rhs: Any, *, out: Any = None, name: str | None = None) -> NDArray:
    """1 where lhs != rhs, else 0, with broadcasting. With `boolean`, the result is a mask."""
def greater(lhs: Any, rhs: Any, *, out: Any = None, name: str | None = None) -> NDArray:
    """1 where lhs > rhs, else 0, with broadcasting. With `boolean`, the result is a mask."""
def lesser(lhs: Any, rhs: Any, *, out: Any = None, name: str | None = None) -> NDArray:
    """1 where lhs < rhs, else 0, with broadcasting. With `boolean`, the result is a mask."""
def greater_equal(lhs: Any, rhs: Any, *, out: Any = None, name: str | None = None) -> NDArray:
    """1 where lhs >= rhs, else 0, with broadcasting. With `boolean`, the result is a mask."""
def lesser_equal(lhs: Any, rhs: Any, *, out: Any = None, name: str | None = None) -> NDArray:
    """1 where lhs <= rhs, else 0, with broadcasting. With `boolean`, the result is a mask."""
def logical_and(lhs: Any, rhs: Any, *, out: Any = None, name: str | None = None) -> NDArray:
    """1 where both lhs and rhs are nonzero, else 0, with broadcasting. With `boolean`, the result is a mask."""
def logical_or(lhs: Any, rhs: Any, *, out: Any = None, name: str | None = None) -> NDArray:
    """1 where lhs or rhs is nonzero, else 0, with broadcasting. With `boolean`, the result is a mask."""
def logical_xor(lhs: Any, rhs: Any, *, out: Any = None, name: str | None = None) -> NDArray:
    """1 where just one of lhs and rhs is nonzero, else 0, with broadcasting. With `boolean`, the result is a mask."""

class OperatorMethods(Arithmetic[NDArray]):
    def abs(self, *, out: Any = None, name: str | None = None) -> NDArray:
        """The absolute value."""
    def arccos(self, *, out: Any = None, name: str | None = None) -> NDArray:
        """The inverse cosine."""
    def arccosh(self, *, out: Any = None, name: str | None = None) -> NDArray:
        """The inverse hyperbolic cosine."""
    def arcsin(self, *, out: Any = None, name: str | None = None) -> NDArray:
        """The inverse sine."""
    def arcsinh(self, *, out: Any = None, name: str | None = None) -> NDArray:
        """The inverse hyperbolic sine."""
    def arctan(self, *, out: Any = None, name: str | None = None) -> NDArray:
        """The inverse tangent."""
    def arctanh(self, *, out: Any = None, name: str | None = None) -> NDArray:
        """The inverse hyperbolic tangent."""
    def argmax(self, axis: int | None = None, keepdims: bool = False, dtype: DTypeLike | None = None, *, out: Any = None, name: str | None = None) -> NDArray:
        """The position of the first largest element along `axis`, or in the flat array. Its dtype is `dtype`, or that of `data`."""
    def argmin(self, axis: int | None = None, keepdims: bool = False, dtype: DTypeLike | None = None, *, out: Any = None, name: str | None = None) -> NDArray:
        """The position of the first smallest element along `axis`, or in the flat array. Its dtype is `dtype`, or that of `data`."""
    def argsort(self, axis: int | None = -1, is_ascend: bool = True, dtype: DTypeLike = 'float32', *, out: Any = None, name: str | None = None) -> NDArray:
        """The positions, in `dtype`, from which `sort` takes its elements. Ties keep their order."""
    def broadcast_axes(self, axis: int | Sequence[int] = (), size: int | Sequence[int] = (), *, out: Any = None, name: str | None = None) -> NDArray:
        """The array with each axis in `axis`, which has length 1, repeated to its `size`."""
    def broadcast_axis(self, axis: int | Sequence[int] = (), size: int | Sequence[int] = (), *, out: Any = None, name: str | None = None) -> NDArray:
        """The array with each axis in `axis`, which has length 1, repeated to its `size`."""
    def broadcast_like(self, rhs: Any = None, lhs_axes: int | Sequence[int] | None = None, rhs_axes: int | Sequence[int] | None = None, *, out: Any = None, name: str | None = None) -> NDArray:
        """`lhs` broadcast to the shape of `rhs`, or its `lhs_axes` to the lengths of the `rhs_axes` of `rhs`."""
    def broadcast_to(self, shape: int | Sequence[int] = ..., *, out: Any = None, name: str | None = None) -> NDArray:
        """The array repeated along its axes of length 1, to `shape`, in which 0 keeps a dimension."""
    def cbrt(self, *, out: Any = None, name: str | None = None) -> NDArray:
        """The cube root."""
    def ceil(self, *, out: Any = None, name: str | None = None) -> NDArray:
        """The smallest whole number that is at least x."""
    def clip(self, a_min: float | None = None, a_max: float | None = None, *, out: Any = None, name: str | None = None) -> NDArray:
        """x, limited to the range from `a_min` to `a_max`. The gradient passes within the range, ends included."""
    def cos(self, *, out: Any = None, name: str | None = None) -> NDArray:
        """The cosine of x, in radians."""
    def cosh(self, *, out: Any = None, name: str | None = None) -> NDArray:
        """The hyperbolic cosine."""
    def crop(self, begin: int | Sequence[int | None] = ..., end: int | Sequence[int | None] = ..., step: int | Sequence[int | None] = (), *, out: Any = None, name: str | None = None) -> NDArray:
        """`data[begin[0]:end[0]:step[0], begin[1]:end[1]:step[1], ...]`."""
    def degrees(self, *, out: Any = None, name: str | None = None) -> NDArray:
        """Radians as degrees."""
    def dot(self, rhs: Any = None, transpose_a: bool = False, transpose_b: bool = False, forward_stype: Literal['default', 'row_sparse', 'csr'] | None = None, *, out: Any = None, name: str | None = None) -> NDArray:
        """The sum of products over the last axis of `lhs` and the first of `rhs`."""
    def erf(self, *, out: Any = None, name: str | None = None) -> NDArray:
        """The error function."""
    def exp(self, *, out: Any = None, name: str | None = None) -> NDArray:
        """e to the power of x."""
    def expand_dims(self, axis: int = ..., *, out: Any = None, name: str | None = None) -> NDArray:
        """The array with a new axis of length 1 at `axis`."""
    def expm1(self, *, out: Any = None, name: str | None = None) -> NDArray:
        """exp(x) - 1, accurate near zero."""
    def fix(self, *, out: Any = None, name: str | None = None) -> NDArray:
        """x rounded towards zero, as by `trunc`."""
    def flatten(self, *, out: Any = None, name: str | None = None) -> NDArray:
        """A matrix with one row for each index of the first axis."""
    def flip(self, axis: int | Sequence[int] = ..., *, out: Any = None, name: str | None = None) -> NDArray:
        """The elements in reverse order along each axis in `axis`."""
    def floor(self, *, out: Any = None, name: str | None = None) -> NDArray:
        """The largest whole number that is at most x."""
    def gamma(self, *, out: Any = None, name: str | None = None) -> NDArray:
        """The gamma function."""
    def gammaln(self, *, out: Any = None, name: str | None = None) -> NDArray:
        """The logarithm of the absolute value of the gamma function."""
    def gelu(self, *, out: Any = None, name: str | None = None) -> NDArray:
        """x times the standard normal distribution function at x."""
    def isfinite(self, *, out: Any = None, name: str | None = None) -> NDArray:
        """The mask of the elements that are neither NaN nor infinite."""
    def isnan(self, *, out: Any = None, name: str | None = None) -> NDArray:
        """The mask of the elements that are NaN."""
    def log(self, *, out: Any = None, name: str | None = None) -> NDArray:
        """The natural logarithm."""
    def log10(self, *, out: Any = None, name: str | None = None) -> NDArray:
        """The logarithm to base 10."""
    def log1p(self, *, out: Any = None, name: str | None = None) -> NDArray:
        """log(1 + x), accurate near zero."""
    def log2(self, *, out: Any = None, name: str | None = None) -> NDArray:
        """The logarithm to base 2."""
    def log_sigmoid(self, *, out: Any = None, name: str | None = None) -> NDArray:
        """log(sigmoid(x)), accurate where that is tiny."""
    def log_softmax(self, axis: int = -1, temperature: float | None = None, dtype: DTypeLike | None = None, *, out: Any = None, name: str | None = None) -> NDArray:
        """The logarithm of `softmax`, accurate where that is tiny."""
    def logical_not(self, *, out: Any = None, name: str | None = None) -> NDArray:
        """1 where x is zero, and 0 elsewhere."""
    def logsumexp(self, axis: int | Sequence[int] | None = None, keepdims: bool = False, exclude: bool = False, *, out: Any = None, name: str | None = None) -> NDArray:
        """log(sum(exp(x))), which does not overflow, along `axis`, or with `exclude` along all other axes. Over every axis, its shape is (1,)."""
    def max(self, axis: int | Sequence[int] | None = None, keepdims: bool = False, exclude: bool = False, stored: bool = False, *, out: Any = None, name: str | None = None) -> NDArray:
        """The largest element along `axis`, or with `exclude` along all other axes. Over every axis, its shape is (1,). With `stored`, only the values that a sparse array stores count, and none give 0."""
    def max_axis(self, axis: int | Sequence[int] | None = None, keepdims: bool = False, exclude: bool = False, stored: bool = False, *, out: Any = None, name: str | None = None) -> NDArray:
        """The largest element along `axis`, or with `exclude` along all other axes. Over every axis, its shape is (1,). With `stored`, only the values that a sparse array stores count, and none give 0."""
    def mean(self, axis: int | Sequence[int] | None = None, keepdims: bool = False, exclude: bool = False, stored: bool = False, *, out: Any = None, name: str | None = None) -> NDArray:
        """The mean along `axis`, or with `exclude` along all other axes. Over every axis, its shape is (1,). With `stored`, only the values that a sparse array stores count, and none give 0."""
    def min(self, axis: int | Sequence[int] | None = None, keepdims: bool = False, exclude: bool = False, stored: bool = False, *, out: Any = None, name: str | None = None) -> NDArray:
        """The smallest element along `axis`, or with `exclude` along all other axes. Over every axis, its shape is (1,). With `stored`, only the values that a sparse array stores count, and none give 0."""
    def min_axis(self, axis: int | Sequence[int] | None = None, keepdims: bool = False, exclude: bool = False, stored: bool = False, *, out: Any = None, name: str | None = None) -> NDArray:
        """The smallest element along `axis`, or with `exclude` along all other axes. Over every axis, its shape is (1,). With `stored`, only the values that a sparse array stores count, and none give 0."""
    def negative(self, *, out: Any = None, name: str | None = None) -> NDArray:
        """-x."""
    def norm(self, ord: int = 2, axis: int | Sequence[int] | None = None, out_dtype: DTypeLike | None = None, keepdims: bool = False, *, out: Any = None, name: str | None = None) -> NDArray:
        """The L1 or L2 norm of the elements along `axis`, or of all of them. Its gradient at zero is zero."""
    def one_hot(self, depth: int = ..., on_value: float = 1, off_value: float = 0, dtype: DTypeLike = 'float32', mode: Literal['raise', 'ignore'] = 'raise', *, out: Any = None, name: str | None = None) -> NDArray:
        """A new last axis that holds `on_value` at each id and `off_value` elsewhere."""
    def ones_like(self, *, out: Any = None, name: str | None = None) -> NDArray:
        """Ones with the shape and dtype of `data`."""
    def pick(self, index: Any = None, axis: int = -1, keepdims: bool = False, mode: Literal['raise', 'clip', 'wrap'] = 'raise', *, out: Any = None, name: str | None = None) -> NDArray:
        """One element from each run along `axis`. `index` has the shape of the other axes."""
    def radians(self, *, out: Any = None, name: str | None = None) -> NDArray:
        """Degrees as radians."""
    def rcbrt(self, *, out: Any = None, name: str | None = None) -> NDArray:
        """1 / cbrt(x)."""
    def reciprocal(self, *, out: Any = None, name: str | None = None) -> NDArray:
        """1 / x."""
    def relu(self, *, out: Any = None, name: str | None = None) -> NDArray:
        """max(x, 0). The gradient at 0 is 0."""
    def repeat(self, repeats: int = ..., axis: int | None = None, *, out: Any = None, name: str | None = None) -> NDArray:
        """Each element `repeats` times in a row, along `axis` or in the flattened array."""
    def reshape_like(self, rhs: Any = None, lhs_begin: int | None = None, lhs_end: int | None = None, rhs_begin: int | None = None, rhs_end: int | None = None, *, out: Any = None, name: str | None = None) -> NDArray:
        """`lhs` in the shape of `rhs`, or with its axes `lhs_begin:lhs_end` in the shape of `rhs_begin:rhs_end`."""
    def reverse(self, axis: int | Sequence[int] = ..., *, out: Any = None, name: str | None = None) -> NDArray:
        """The elements in reverse order along each axis in `axis`."""
    def rint(self, *, out: Any = None, name: str | None = None) -> NDArray:
        """The nearest whole number. Halves go down."""
    def round(self, *, out: Any = None, name: str | None = None) -> NDArray:
        """The nearest whole number. Halves go away from zero."""
    def rsqrt(self, *, out: Any = None, name: str | None = None) -> NDArray:
        """1 / sqrt(x)."""
    def sigmoid(self, *, out: Any = None, name: str | None = None) -> NDArray:
        """1 / (1 + exp(-x))."""
    def sign(self, *, out: Any = None, name: str | None = None) -> NDArray:
        """-1, 0 or 1, by the sign of x."""
    def sin(self, *, out: Any = None, name: str | None = None) -> NDArray:
        """The sine of x, in radians."""
    def sinh(self, *, out: Any = None, name: str | None = None) -> NDArray:
        """The hyperbolic sine."""
    def slice(self, begin: int | Sequence[int | None] = ..., end: int | Sequence[int | None] = ..., step: int | Sequence[int | None] = (), *, out: Any = None, name: str | None = None) -> NDArray:
        """`data[begin[0]:end[0]:step[0], begin[1]:end[1]:step[1], ...]`."""
    def slice_axis(self, axis: int = ..., begin: int = ..., end: int | None = ..., *, out: Any = None, name: str | None = None) -> NDArray:
        """The elements from `begin` up to `end` along one axis. Bounds beyond the axis are an error."""
    def slice_like(self, shape_like: Any = None, axes: int | Sequence[int] = (), *, out: Any = None, name: str | None = None) -> NDArray:
        """The start of `data`, as long as `shape_like` on each of `axes`, or on all. Negative axes count in `data`."""
    def softmax(self, length: Any = None, axis: int = -1, temperature: float | None = None, dtype: DTypeLike | None = None, use_length: bool = False, stored: bool = False, *, out: Any = None, name: str | None = None) -> NDArray:
        """exp(x / temperature), scaled to sum to 1 along `axis`."""
    def softplus(self, *, out: Any = None, name: str | None = None) -> NDArray:
        """log(1 + exp(x)), which does not overflow."""
    def softsign(self, *, out: Any = None, name: str | None = None) -> NDArray:
        """x / (1 + |x|)."""
    def sort(self, axis: int | None = -1, is_ascend: bool = True, *, out: Any = None, name: str | None = None) -> NDArray:
        """The elements in order along `axis`, or with `axis=None` those of the flat array. NaN is the largest."""
    def split(self, num_outputs: int = ..., axis: int = 1, squeeze_axis: bool = False, *, out: Any = None, name: str | None = None) -> Any:
        """`num_outputs` equal parts along `axis`. `squeeze_axis` drops that axis from parts of length 1."""
    def sqrt(self, *, out: Any = None, name: str | None = None) -> NDArray:
        """The square root."""
    def square(self, *, out: Any = None, name: str | None = None) -> NDArray:
        """x * x."""
    def squeeze(self, axis: int | Sequence[int] | None = None, *, out: Any = None, name: str | None = None) -> NDArray:
        """The array without the axes in `axis`, which have length 1, or without all that have."""
    def sum(self, axis: int | Sequence[int] | None = None, keepdims: bool = False, exclude: bool = False, *, out: Any = None, name: str | None = None) -> NDArray:
        """The sum along `axis`, or with `exclude` along all other axes. Over every axis, its shape is (1,)."""
    def sum_axis(self, axis: int | Sequence[int] | None = None, keepdims: bool = False, exclude: bool = False, *, out: Any = None, name: str | None = None) -> NDArray:
        """The sum along `axis`, or with `exclude` along all other axes. Over every axis, its shape is (1,)."""
    def swapaxes(self, dim1: int = 0, dim2: int = 0, *, out: Any = None, name: str | None = None) -> NDArray:
        """The array with two axes exchanged."""
    def take(self, indices: Any = None, axis: int = 0, mode: Literal['raise', 'clip', 'wrap'] = 'raise', padding_id: int | None = None, *, out: Any = None, name: str | None = None) -> NDArray:
        """The slices of `a` along `axis` at `indices`. An id out of range is an error, is clipped, or wraps, by `mode`."""
    def tan(self, *, out: Any = None, name: str | None = None) -> NDArray:
        """The tangent of x, in radians."""
    def tanh(self, *, out: Any = None, name: str | None = None) -> NDArray:
        """The hyperbolic tangent."""
    def tile(self, reps: int | Sequence[int] = ..., *, out: Any = None, name: str | None = None) -> NDArray:
        """The whole array, repeated `reps` times along each axis."""
    def topk(self, axis: int | None = -1, k: int = 1, ret_typ: Literal['value', 'indices', 'mask', 'both'] = 'indices', is_ascend: bool = False, dtype: DTypeLike = 'float32', exclude: Any = None, *, out: Any = None, name: str | None = None) -> Any:
        """The `k` largest elements along `axis`, best first: their positions, their values, both, or a mask of them."""
    def trunc(self, *, out: Any = None, name: str | None = None) -> NDArray:
        """x without its fraction."""
    def zeros_like(self, *, out: Any = None, name: str | None = None) -> NDArray:
        """Zeros with the shape, dtype and storage type of `data`."""
