"""Every public function and method, called on a recorded array, has its gradient or raises an error."""

import functools

import numpy
import pytest

import graphc
from graphc import autograd, nd, np, npx
from graphc._calling import calls
from graphc.passes.operators import OPERATORS
from tests.support import operator_samples

X = numpy.array([[0.62, 0.13, 0.41], [0.24, 0.83, 0.35], [0.71, 0.56, 0.92]])
STEP = 1e-4
MODULES = {"nd": nd, "nd.sparse": nd.sparse, "nd.contrib": nd.contrib, "nd.random": nd.random, "np": np}
MODULES |= {"np.random": np.random, "npx": npx, "x": nd.NDArray}
SPECIAL = "add radd iadd sub rsub isub mul rmul imul truediv rtruediv itruediv mod pow rpow matmul neg pos abs getitem"
SPECIAL += " copy deepcopy iter"
# The arguments that are tried in turn. `x` is recorded, and `y` is not.
ARGUMENTS = [
    *("x", "x, y", "x, y, y", "x, 1", "x, 0, 1", "x, (9, 1)", "x, (2, 3, 3)", "x, ids", "[x, y]", "ids, x", "y, x"),
    *("x, 'float64'", "x, 'csr'", "x, {}", "'ij->i', x", "(2, 3, 3), x", "x.tostype('csr')", "x, cpu"),
    *("x.tostype('row_sparse'), ids[:1]", "x, y, lr=0.1", "x, y, +y, lr=0.1", "x, y, +y, +y, lr=0.1"),
    *("x, y, +y, 0 * y, 0 * y, lr=0.1", "x, y, y[:, :1] + 0, lr=0.1", "x, get_prob=True", "3, 3, loc=x"),
    "lambda item, total: (item * total, item + total), x, y[0]",
]
# The gradient of these is not the slope of their result, by definition.
OWN_GRADIENTS = {
    *("BlockGrad", "stop_gradient", "detach", "LinearRegressionOutput", "LogisticRegressionOutput"),
    *("MAERegressionOutput", "Softmax", "SoftmaxOutput", "MakeLoss", "make_loss"),
}
# These take no array of floats, or give none.
WITHOUT_FLOATS = {
    *("arange", "empty", "eye", "linspace", "ones", "zeros", "load", "save", "from_numpy", "one_hot", "randint"),
    *("all", "any", "argmax", "argmin", "getnnz", "isfinite", "isnan", "cpu", "reset_np", "set_np", "waitall"),
    *("asnumpy", "asscalar", "item", "tolist", "attach_grad", "backward", "to_dlpack_for_read", "wait_to_read"),
}
QUICK = {"nd.array", "nd.shuffle", "nd.random.multinomial", "nd.sgd_update", "np.einsum", "x.__getitem__"}


def functions():
    """By their paths. A function that has several counts once."""
    found = {}
    for prefix, module in MODULES.items():
        special = [f"__{name}__" for name in SPECIAL.split()] if prefix == "x" else []
        for name in [*getattr(module, "__all__", [n for n in dir(module) if n[0] != "_"]), *special]:
            if callable(value := getattr(module, name, None)) and not isinstance(value, type):
                found.setdefault(value, f"{prefix}.{name}")
    return sorted(found.values())


def attempts(path):
    """Each is a first argument's values, and a call on an array of them."""
    prefix, _, name = path.rpartition(".")

    def function(first, *rest, **keywords):
        if prefix == "x":
            return getattr(first, name)(*rest, **keywords)
        return getattr(MODULES[prefix], name)(first, *rest, **keywords)

    def call(arguments, x):
        others = {"y": nd.array(X.T + 0.005, dtype="float64"), "ids": nd.array([2, 0, 1], dtype="int64")}
        return eval(f"function({arguments})", {"function": function, "x": x, "cpu": graphc.cpu(), **others})

    def on_sample(attrs, inputs, place, x):
        return function(*(x if k == place else nd.array(v, dtype="float64") for k, v in enumerate(inputs)), **attrs)

    records = dict.fromkeys(record for key, record in OPERATORS.items() if plain(calls.path_of(key)) == plain(name))
    for sample in (sample for record in records for sample in record.samples[:2]):
        rng = numpy.random.default_rng(0)
        inputs = [operator_samples.draw(spec, "default", rng) for spec in sample.inputs]
        for place, spec in enumerate(sample.inputs):
            if not isinstance(spec, operator_samples.Ids):
                yield inputs[place], functools.partial(on_sample, sample.attrs, inputs, place)
    yield from ((X, functools.partial(call, arguments)) for arguments in ARGUMENTS)


def plain(path):
    return path.rpartition(".")[2].replace("_", "").lower()


def floats(result):
    parts = [result] if isinstance(result, nd.NDArray) or not numpy.iterable(result) else list(result)
    return [x for x in parts if isinstance(x, nd.NDArray) and x.dtype.kind == "f"]


def heads(outputs):
    return [numpy.cos(numpy.arange(x.size) + k).reshape(x.shape) for k, x in enumerate(outputs)]


def weighted_sum(call, values):
    """Of the results' elements, outside any record. None if the call is refused, or gives no floats."""
    graphc.random.seed(0)
    try:
        with autograd.train_mode():
            outputs = floats(call(nd.array(values, dtype="float64")))
    except (TypeError, ValueError, IndexError, AttributeError, graphc.GraphcError):
        return None
    return sum((x.asnumpy() * h).sum() for x, h in zip(outputs, heads(outputs), strict=True)) if outputs else None


def gradient(call, values):
    x = nd.array(values, dtype="float64")
    x.attach_grad()
    graphc.random.seed(0)
    with autograd.record():
        outputs, total = floats(call(x * 1)), x.sum() * 0
        for y, head in zip(outputs, heads(outputs), strict=True):
            total = total + (y * nd.array(head, dtype=y.dtype)).sum()
    total.backward()
    return x.grad.asnumpy()


def usable_call(path):
    """The first attempt that gives floats: its values, its call, a direction, and the slope in that direction."""
    for values, call in attempts(path):
        direction = numpy.random.default_rng(0).uniform(0.5, 1, values.shape)
        ends = [weighted_sum(call, values + sign * STEP * direction) for sign in (1, -1)]
        if None not in ends and numpy.isfinite(ends).all():
            return values, call, direction, (ends[0] - ends[1]) / (2 * STEP)
    return None


@pytest.mark.parametrize("path", [pytest.param(x, marks=() if x in QUICK else pytest.mark.slow) for x in functions()])
@pytest.mark.filterwarnings("ignore")
def test_a_call_on_a_recorded_array_has_its_gradient_or_is_an_error(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # for `save`
    name = path.rpartition(".")[2]
    if (usable := usable_call(path)) is None:
        assert name in WITHOUT_FLOATS
        return
    values, call, direction, slope = usable
    try:
        found = (gradient(call, values) * direction).sum()
    except graphc.GraphcError as error:
        assert "recorded" in str(error)
    else:
        assert name in OWN_GRADIENTS or found == pytest.approx(slope, rel=5e-3, abs=1e-3)


@pytest.mark.parametrize("stype", ["csr", "row_sparse"])
def test_the_stored_values_of_a_recorded_array_are_read_only_without_its_gradient(stype):
    x = nd.array(X).tostype(stype)
    x.attach_grad()
    with autograd.record():
        assert x.detach().data.size == 9
        with pytest.raises(graphc.UnsupportedError, match="detach"):
            x.data.sum()
    assert x.data.size == 9
