"""What 0.1.0 stored, and how each thing is put to use once it is read back.

Only public names appear here, so that the same code runs on the release and on every later version.
"""

import dataclasses
import json
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse

import graphc
from graphc import init, io, lr_scheduler, metric, nd, optimizer, sym

MATRIX = np.array([[0, 1, 2, 0], [0, 0, 0, 0], [3, 0, 4, 0], [0, 0, 0, 0], [0, 5, 0, 0]])
STYPES = ("default", "row_sparse", "csr")
DTYPES = ("float32", "float64", "int8", "uint8", "int32", "int64")
TALL = 2**33


def waves(*shape):
    """Values that follow no random stream."""
    return np.sin(1.7 * np.arange(1, np.prod(shape) + 1)).reshape(shape).astype("float32")


def plain(value):
    """As JSON would hold it. An array becomes its type and the parts that it stores."""
    if type(value).__name__ == "KeyedNDArray":
        return ["keyed", str(value.dtype), value.data.asnumpy().tolist(), value.indices.asnumpy().tolist()]
    if isinstance(value, nd.NDArray):
        names = {"default": (), "row_sparse": ("data", "indices"), "csr": ("data", "indices", "indptr")}[value.stype]
        parts = [getattr(value, name) for name in names] or [value]
        return [value.stype, str(value.dtype), list(value.shape), *(part.asnumpy().tolist() for part in parts)]
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def arrays():
    made = {f"{stype} {dtype}": nd.array(MATRIX, dtype=dtype).tostype(stype) for stype in STYPES for dtype in DTYPES}
    made |= {f"empty {stype}": nd.array(np.zeros((0, 3))).tostype(stype) for stype in STYPES}
    made["three axes"] = nd.array(MATRIX.reshape(5, 2, 2)).tostype("row_sparse")
    made["tall, with a stored row of zeros: é"] = nd.sparse.row_sparse_array(
        (np.float32([[0, 0], [6, 7]]), [1, TALL - 1]), shape=(TALL, 2)
    )
    return made


# Symbols


def varied_symbol():
    """Every kind of node and of setting that a saved graph can hold."""
    with graphc.AttrScope(part="deep"):
        table = sym.Variable(
            "table", shape=(5, 4), dtype="float32", stype="row_sparse", init=init.Normal(0.5), lr_mult=2, wd_mult=0
        )
        rows = table[sym.Variable("ids", dtype="int64")]
    x = sym.Variable("x", shape=(0, 5), stype="csr", grad_req="null", attr={"note": "é"})
    weight = sym.Variable("weight", shape=(5, 4), grad_stype="default")
    product = x @ weight + x @ nd.array(MATRIX, dtype="float32").tostype("row_sparse")
    left, right = sym.split(rows + product, num_outputs=2, name="halves")
    joined = sym.concat(right[:, ::-1] * 0.5, sym.clip(left, -1, 1) + np.float32([1, 2]), dim=1, name="joined")
    sparse = sym.dot(joined, scipy.sparse.csr_matrix(MATRIX.T, dtype="float32"), name="sparse")
    return sym.Group([sym.BatchNorm(joined, name="norm"), sparse, left])


def evaluated(symbol):
    exe = symbol.simple_bind(fallback="ignore", ids=(2,), x=(2, 5))
    weights = {name: abs(waves(*array.shape)) for name, array in exe.arg_dict.items() if name not in ("ids", "x")}
    exe.copy_params_from(weights, {name: abs(waves(*array.shape)) for name, array in exe.aux_dict.items()})
    return {
        "names": [symbol.list_arguments(), symbol.list_auxiliary_states(), symbol.list_outputs()],
        "attributes": symbol.attr_dict(),
        "locations": dict(symbol.to_networkx().nodes(data="location")),
        "outputs": exe.forward(ids=[4, 0], x=scipy.sparse.csr_matrix(MATRIX.T[1:3], dtype="float32")),
    }


# Training

OPTIMIZERS = {
    "sgd": lambda: optimizer.SGD(learning_rate=0.1, momentum=0.9, wd=0.01),
    "adagrad": lambda: optimizer.AdaGrad(learning_rate=0.1, eps=1e-3, clip_gradient=0.5),
    "groupadagrad": lambda: optimizer.contrib.GroupAdaGrad(learning_rate=0.1, eps=1e-3),
    "rmsprop": lambda: optimizer.RMSProp(learning_rate=0.01, epsilon=1e-3, centered=True, lazy_update=True),
    "adam": lambda: optimizer.Adam(
        learning_rate=0.05, epsilon=1e-3, lazy_update=True, lr_scheduler=lr_scheduler.FactorScheduler(2, 0.5)
    ),
    "adamw": lambda: optimizer.AdamW(learning_rate=0.05, epsilon=1e-3, wd=0.1, lazy_update=True),
    "ftrl": lambda: optimizer.Ftrl(lamda1=0.001, rescale_grad=0.5, lazy_update=True),
}


def click_model():
    """It has both kinds of table, dense weights and auxiliary states, and it draws random numbers."""
    ids = sym.Variable("ids")
    deep = sym.Variable("deep", shape=(11, 3), init=init.Normal(0.5))[ids].sum(axis=1)
    wide = sym.Variable("wide", shape=(11, 1), stype="row_sparse", init=init.Normal(0.5))[ids].sum(axis=1)
    hidden = sym.Dropout(sym.BatchNorm(deep, name="norm"), p=0.25, name="drop")
    score = sym.FullyConnected(hidden, num_hidden=1, name="head") + wide
    return sym.LogisticRegressionOutput(score, sym.Variable("click"), name="output")


def fit(module, name, epoch, comm=None):
    """One epoch of three shuffled batches, with the optimizer of that name."""
    size, rank = (comm.size, comm.rank) if comm else (1, 0)
    ids, clicks = np.arange(48).reshape(24, 2) ** 2 // 3 % 11, np.float32(waves(24, 1) > 0)
    batches = io.NDArrayIter({"ids": ids}, {"click": clicks}, 8 // size, True, num_parts=size, part_index=rank)
    module.fit(batches, optimizer=OPTIMIZERS[name](), begin_epoch=epoch, num_epoch=epoch + 1, progress=False)
    return module


def trained(name, comm=None):
    graphc.random.seed(0)
    return fit(graphc.mod.Module(click_model(), ["ids"], ["click"], comm=comm), name, 0, comm)


def resumed(prefix, name, comm=None):
    """The parameters after one more epoch. The seed has to be overruled by the checkpoint's place in the stream."""
    graphc.random.seed(1)
    module = graphc.mod.Module.load(prefix, 1, load_optimizer_states=True, comm=comm)
    return plain(fit(module, name, 1, comm).get_params())


def resumed_from_separate_files(params, states):
    graphc.random.seed(1)
    module = graphc.mod.Module(click_model(), ["ids"], ["click"])
    module.bind([io.DataDesc("ids", (8, 2), "int64")], [("click", (8, 1))])
    module.load_params(params)
    module.init_optimizer(optimizer=OPTIMIZERS["adam"]())
    module.load_optimizer_states(states)
    return plain(fit(module, "adam", 1).get_params())


def updated(updater):
    """A dense and a row_sparse weight after a step from fixed values, and the states."""
    weights = {stype: nd.array(waves(5, 4)).tostype(stype) for stype in STYPES[:2]}
    for stype, weight in weights.items():
        updater(stype, nd.array(MATRIX / 4, dtype="float32").tostype(stype), weight)
    return {"weights": weights, "states": updater.states, "count": updater.optimizer.num_update}


def used_updater(name):
    updater = optimizer.get_updater(OPTIMIZERS[name]())
    for _ in range(2):
        updated(updater)
    return updater


def optimizer_with_multipliers():
    names = {"default": "table", "row_sparse": "a_weight"}
    made = optimizer.SGD(wd=0.5, param_idx2name=names, sym=varied_symbol(), begin_num_update=7)
    made.set_wd_mult({"a_weight": 3})
    return made


# Reports


def explanation():
    """It has a fallback, a note and a rewrite."""
    x, ids = sym.Variable("x", stype="csr"), sym.Variable("ids")
    words, table = sym.Variable("words", shape=(50, 4)), sym.Variable("table", shape=(1000, 4))
    shifted = x + 1
    hidden = sym.FullyConnected(shifted, num_hidden=4, name="hidden") + words[ids] + sym.tanh(table)[ids]
    return sym.dot(hidden, words, transpose_b=True, name="scores").explain(x=(8, 100), ids=(8,))


def executor():
    return (sym.Variable("x", init=init.One()) * 2).simple_bind(x=(3,))


def profile():
    return executor().profile(x=waves(3))


def documents():
    return {"report": explanation().fallbacks, "explanation": explanation(), "profile": profile()}


# Pickles


class Sample(NamedTuple):
    make: Callable
    use: Callable  # of the thing that is read back; the result is compared with the release's


def initialized(initializer):
    graphc.random.seed(0)
    weight = nd.zeros((2, 3))
    initializer(init.InitDesc("a_weight"), weight)
    return weight


def measured(its, labels=(0, 1, 0, 0)):
    """After one more batch."""
    chance = np.float32([0.1, 0.8, 0.6, 0.3])
    one_column = isinstance(its, metric.MAE | metric.MSE | metric.RMSE | metric.CustomMetric | metric.AUC)
    its.update([nd.array(labels)], [nd.array(chance if one_column else np.stack([1 - chance, chance], 1))])
    return its.get_name_value(), its.get_global_name_value()


def used_metric(its):
    measured(its, (1, 0, 0, 1))
    its.reset_local()
    measured(its, (0, 1, 1, 1))
    return its


def batch_fields(batch):
    return batch.data, batch.label, batch.pad, batch.index


def description(desc):
    return desc.name, desc.shape, np.dtype(desc.dtype).name, desc.layout, desc.stype


def epoch_of(batches):
    batches.reset()
    return [description(desc) for desc in batches.provide_data], [batch_fields(batch) for batch in batches]


def scoped(scope):
    with scope:
        return sym.Variable("x").list_attr()


def raised(kind, *arguments):
    return Sample(lambda: kind("the cause", *(make() for make in arguments)), error_fields)


def error_fields(error):
    return str(error), error.message, error.location, [vars(record) for record in getattr(error, "report", ())]


def fields(*names):
    return lambda thing: {name: getattr(thing, name) for name in names}


def record(find):
    return Sample(lambda: find(explanation()), dataclasses.asdict)


def array_batches(stype):
    return io.NDArrayIter(nd.array(MATRIX, dtype="float32").tostype(stype), np.arange(5.0), 2)


_WARMUP = {"base_lr": 0.5, "warmup_steps": 2, "warmup_begin_lr": 0.1}
_SCHEDULES = {
    "FactorScheduler": (2, 0.5, 0.05),
    "MultiFactorScheduler": ([3, 6], 0.5),
    "PolyScheduler": (8,),
    "CosineScheduler": (8,),
}
_INITIALIZERS = {
    "Zero": init.Zero,
    "One": init.One,
    "Constant": lambda: init.Constant(nd.array(waves(2, 3))),
    "Uniform": lambda: init.Uniform(3),
    "Normal": lambda: init.Normal(3),
    "Xavier": lambda: init.Xavier("gaussian", "in", 2),
    "MSRAPrelu": lambda: init.MSRAPrelu("out", 0.5),
    "Orthogonal": lambda: init.Orthogonal(2, "normal"),
    "Mixed": lambda: init.Mixed(["b.*", ".*"], [init.One(), init.Constant(4)]),
    "Load": lambda: init.Load({"arg:a_weight": nd.array(waves(2, 3))}, init.One()),
}
_METRICS = {
    name: getattr(metric, name)
    for name in ("AUC", "MAE", "MSE", "RMSE", "Accuracy", "CrossEntropy", "NegativeLogLikelihood", "Loss")
} | {
    "TopKAccuracy": lambda: metric.TopKAccuracy(2, output_names=["output"]),
    "CustomMetric": lambda: metric.CustomMetric(np.vdot, name="overlap"),
    "CompositeEvalMetric": lambda: metric.create(["accuracy", "ce"]),
}
_ERRORS = (
    "GraphcError", "InvalidValueError", "InvalidTypeError", "ShapeError", "IdError", "FormatError",
    "UnsupportedError", "OutOfMemoryError",
)  # fmt: skip

PICKLES = {
    "arrays": Sample(arrays, dict),
    "arg_dict": Sample(lambda: executor().arg_dict, dict),
    "Symbol": Sample(varied_symbol, evaluated),
    "AttrScope": Sample(lambda: graphc.AttrScope(part="wide"), scoped),
    "Context": Sample(lambda: [graphc.cpu(), graphc.gpu(1)], lambda its: [(str(c), c == graphc.cpu()) for c in its]),
    **{f"Updater-{name}": Sample(lambda name=name: used_updater(name), updated) for name in OPTIMIZERS},
    "Optimizer": Sample(optimizer_with_multipliers, lambda its: updated(optimizer.get_updater(its))),
    "LRScheduler": Sample(lambda: lr_scheduler.LRScheduler(**_WARMUP), fields(*_WARMUP)),
    **{
        name: Sample(
            lambda name=name, arguments=arguments: getattr(lr_scheduler, name)(*arguments, **_WARMUP),
            lambda schedule: [schedule(n) for n in range(12)],
        )
        for name, arguments in _SCHEDULES.items()
    },
    "Initializer": Sample(lambda: init.Initializer(scale=2), lambda its: json.loads(its.dumps())),
    "InitDesc": Sample(lambda: init.InitDesc("a_weight", {"part": "wide"}), lambda its: (str(its), its.attrs)),
    **{name: Sample(make, initialized) for name, make in _INITIALIZERS.items()},
    "EvalMetric": Sample(lambda: metric.EvalMetric("own", ["output"]), fields("name", "output_names", "num_inst")),
    **{name: Sample(lambda make=make: used_metric(make()), measured) for name, make in _METRICS.items()},
    "Speedometer": Sample(lambda: graphc.callback.Speedometer(8, 3), fields("batch_size", "frequent", "auto_reset")),
    "BatchEndParam": Sample(lambda: graphc.model.BatchEndParam(1, 2, None, {}), fields("epoch", "nbatch", "locals")),
    "DataDesc": Sample(lambda: io.DataDesc("x", (2, 4), "float64", stype="csr"), description),
    "DataBatch": Sample(lambda: list(array_batches("csr"))[-1], batch_fields),
    "DataIter": Sample(lambda: io.DataIter(8), fields("batch_size")),
    **{f"NDArrayIter-{stype}": Sample(lambda stype=stype: array_batches(stype), epoch_of) for stype in STYPES},
    "LibSVMIter": Sample(lambda: io.LibSVMIter("rows.libsvm", (4,), 2), epoch_of),
    "FallbackReport": Sample(lambda: explanation().fallbacks, lambda its: (json.loads(its.to_json()), bool(str(its)))),
    "FallbackRecord": record(lambda found: found.fallbacks[0]),
    "NodeRecord": record(lambda found: found.nodes[-1]),
    "ValueRecord": record(lambda found: found.values["grad(table)"]),
    "KernelRecord": record(lambda found: found.kernels[0]),
    "NoteRecord": record(lambda found: found.notes[0]),
    "RewriteRecord": record(lambda found: found.rewrites[0]),
    "Profile": Sample(profile, lambda its: (json.loads(its.to_json()), its.nbytes, bool(str(its)))),
    "Timing": Sample(lambda: profile()[0], dataclasses.asdict),
    **{name: raised(getattr(graphc, name)) for name in _ERRORS},
    "FallbackError": raised(graphc.FallbackError, lambda: explanation().fallbacks),
    "FallbackWarning": Sample(lambda: graphc.FallbackWarning("the cause"), str),
}
WITHOUT_PICKLES = {"Executor", "Module", "PrefetchingIter", "Optimizer", "BaseSparseNDArray"}  # refused, or abstract

# Names

CREATED_BY_NAME = {
    "optimizer": "sgd adagrad groupadagrad rmsprop adam adamw ftrl",
    "initializer": "zero zeros one ones uniform normal xavier msraprelu orthogonal",
    "metric": "accuracy acc top_k_accuracy auc cross-entropy ce nll_loss mse rmse mae loss",
}


def instances():
    """One of each thing that users hold, for the names of its attributes. The first few cannot be pickled."""
    module = trained("adam")
    return {
        "Executor": module.executor,
        "Module": module,
        "Explanation": explanation(),
        "PrefetchingIter": io.PrefetchingIter(array_batches("default")),
        "value_and_grad(f)": graphc.value_and_grad(lambda x: x.sum()),
        **{name: make() for name, make in OPTIMIZERS.items()},
        **{name: sample.make() for name, sample in PICKLES.items()},
    }
