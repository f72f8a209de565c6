"""Arrays for the samples in the operators' records, and what the references make of them."""

import functools
import itertools

import numpy as np

from graphc._calling import calls
from graphc.passes.operators import OPERATORS
from graphc.passes.operators.samples import Ids

# The operators that change arrays in place are tested with the optimizers, the samplers by their statistics, and the
# two ends of a loop through `foreach`.
RECORDS = [op for op in dict.fromkeys(OPERATORS.values()) if not (op.on_arrays or op.is_random or op.in_loops)]


def call(namespace, operator, inputs, attrs):
    """The operator through its public function in `sym` or `nd`."""
    function = functools.reduce(getattr, calls.path_of(operator.name).split("."), namespace)
    if operator.variadic:
        return function(*inputs, **attrs)
    return function(**dict(zip(operator.inputs, inputs, strict=False)), **attrs)


def stypes_of(spec):
    return ["default", "row_sparse", "csr"] if len(spec.shape) == 2 else ["default", "row_sparse"]


def storage_choices(sample):
    return list(itertools.product(*map(stypes_of, sample.inputs)))


def draw(spec, stype, rng):
    """Values that float32 holds exactly. A sparse array lacks some rows, and a csr array some other values too."""
    if isinstance(spec, Ids):
        values = rng.integers(spec.low, spec.high, spec.shape).astype(float)
    else:
        values = rng.uniform(spec.low, spec.high, spec.shape).astype("float32").astype(float)
    if stype != "default":
        values[rng.permutation(len(values))[: len(values) // 2]] = 0
    if stype == "csr":
        values[rng.random(values.shape) < 0.3] = 0
    return values


def stored_by(values, stype):
    """Which elements `tostype` stores."""
    if stype == "row_sparse":
        return np.broadcast_to(values.any(axis=tuple(range(1, values.ndim)), keepdims=True), values.shape)
    return values != 0 if stype == "csr" else np.ones(values.shape, bool)


def expected_outputs(operator, inputs, attrs, stored):
    with np.errstate(all="ignore"):
        result = operator.reference(*inputs, **attrs, **({"pattern": stored} if operator.reads_pattern else {}))
    return [np.atleast_1d(x).astype(float) for x in (result if operator.numbers_outputs(attrs) else [result])]


def finite_differences(function, inputs, position, heads, step=1e-6):
    """The gradient of sum(heads * function(inputs)) for one input, and NaN at a kink, a jump or a pole."""
    base, gradient = function(inputs), np.empty(inputs[position].shape)
    for index in np.ndindex(gradient.shape):
        slopes = []
        for move in (step, -step):
            moved = [x.copy() for x in inputs]
            moved[position][index] += move
            with np.errstate(all="ignore"):
                changes = [
                    np.where((new == old) | (np.isnan(new) & np.isnan(old)), 0, new - old)
                    for new, old in zip(function(moved), base, strict=True)
                ]
                slopes.append(sum((head * change).sum() for head, change in zip(heads, changes, strict=True)) / move)
        smooth = (np.abs(slopes) < 1e3).all() and abs(slopes[0] - slopes[1]) < 1e-3 * (1 + abs(slopes[0]))
        gradient[index] = np.mean(slopes) if smooth else np.nan
    return gradient
