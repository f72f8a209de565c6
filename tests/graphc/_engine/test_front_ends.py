"""The same models, trained through every front end with every option of an optimizer."""

import numpy as np
import pytest
import scipy.sparse

import graphc
from graphc import autograd, gluon, nd, sym
from graphc import optimizer as opt
from tests.support import optimizers

ROWS, BATCH = 20_000, 4
RNG = np.random.default_rng(0)
START = {"table": RNG.normal(0, 0.5, (ROWS, 4)), "head": RNG.normal(0, 0.5, (4, 1))}


def bag(table, head, data, label):
    return (graphc.np.tanh(table[data].sum(axis=1)) @ head - label).square().sum()


def product(table, head, data, label):
    return (data @ table @ head - label).square().sum()


class Case:
    """`lr_mult` and `wd_mult` are the table's. With `ruined`, the second batch has a label of NaN."""

    def __init__(self, model, optimizer, ruined=False, **multipliers):
        self.model, self.optimizer, self.multipliers = model, optimizer, multipliers
        self.stype = "row_sparse" if model is product else "default"
        rng = np.random.default_rng(1)
        self.batches = [self._batch(rng, rows, ruined and k == 1) for k, rows in enumerate((BATCH, 3, 7, BATCH))]

    def _batch(self, rng, rows, ruined):
        data, label = nd.array(rng.integers(9, size=(rows, 2)), dtype="int64"), rng.normal(size=(rows, 1))
        if self.model is product:
            ones = scipy.sparse.eye(rows, ROWS, int(rng.integers(3)), dtype="float32")
            data = nd.sparse.csr_matrix(ones.tocsr())
        return {"data": data, "label": nd.array(label * (np.nan if ruined else 1))}

    def arrays(self):
        return {"table": nd.array(START["table"]).tostype(self.stype), "head": nd.array(START["head"])}

    def symbol(self):
        table = sym.Variable("table", shape=(ROWS, 4), stype=self.stype, **self.multipliers)
        data = sym.Variable("data", stype=self.batches[0]["data"].stype)
        return sym.MakeLoss(self.model(table, sym.Variable("head", shape=(4, 1)), data, sym.Variable("label")))

    def shapes(self):
        return {name: array.shape for name, array in self.batches[0].items()}

    def updater(self):
        update = opt.get_updater(optimizer := self.optimizer())
        for name, value in self.multipliers.items():
            getattr(optimizer, f"set_{name}")({"table": value})
        return lambda weights, grads: update([*START], [grads[n] for n in START], [weights[n] for n in START])


# Each front end returns the trained arrays, and what describes its step if that is one program.


def executor(case):
    exe = case.symbol().simple_bind(optimizer=case.optimizer(), **case.shapes())
    exe.copy_params_from(case.arrays())
    for batch in case.batches:
        exe.step(**batch)
    return exe.arg_dict, exe


def executor_and_updater(case):
    exe, update = case.symbol().simple_bind(grad_req=dict.fromkeys(START, "write"), **case.shapes()), case.updater()
    exe.copy_params_from(case.arrays())
    for batch in case.batches:
        exe.forward(is_train=True, **batch)
        exe.backward()
        update(exe.arg_dict, exe.grad_dict)
    return exe.arg_dict, None


def value_and_grad(case):
    function = graphc.value_and_grad(lambda weights, batch: case.model(**weights, **batch))
    weights, update = case.arrays(), case.updater()
    for batch in case.batches:
        update(weights, function(weights, batch)[1])
    return weights, None


def module(case, apart=False):
    model, shapes = graphc.mod.Module(case.symbol(), ["data"], ["label"]), case.shapes()
    model.bind([("data", shapes["data"])], [("label", shapes["label"])])
    model.set_params(case.arrays(), {})
    model.init_optimizer(optimizer=case.optimizer())
    for batch in case.batches:
        model.forward_backward(graphc.io.DataBatch([batch["data"]], [batch["label"]]))
        if apart:
            model.get_outputs()
        model.update()
    return model.get_params()[0], None if apart else model.executor


def trainer(case, apart=False):
    table = gluon.Parameter("table", shape=(ROWS, 4), stype=case.stype, grad_stype="row_sparse", **case.multipliers)
    params = {"table": table, "head": gluon.Parameter("head", shape=(4, 1))}
    for name, array in case.arrays().items():
        params[name].set_data(array)
    weights, training = {name: p.data() for name, p in params.items()}, gluon.Trainer(params, case.optimizer())
    for batch in case.batches:
        with autograd.record():
            loss = case.model(**weights, **batch)
        loss.backward()
        if apart:
            params["head"].grad().asnumpy()
        training.step(1)
    return weights, None if apart else training


FRONT_ENDS = {
    "an executor and an updater": executor_and_updater,
    "value_and_grad": value_and_grad,
    "Module": module,
    "Module, in two programs": lambda case: module(case, apart=True),
    "Trainer": trainer,
    "Trainer, in two programs": lambda case: trainer(case, apart=True),
}


def sgd(**options):
    """`lazy_update` is always given, since a Trainer has MXNet's default for it."""
    return opt.SGD(**{"learning_rate": 0.05, "momentum": 0.9, "wd": 0.1, "lazy_update": False} | options)


def kind(name, lazy):
    return lambda: optimizers.make(name, learning_rate=0.05, wd=0.1, lazy_update=lazy)


OPTIONS = {
    "catching up": (sgd, {}),
    "clip_global_norm": (lambda: sgd(clip_global_norm=0.5), {}),
    "lazy_update": (lambda: sgd(lazy_update=True), {}),
    "clip_gradient and rescale_grad": (lambda: sgd(clip_gradient=0.2, rescale_grad=0.3), {}),
    "lr_scheduler and begin_num_update": (lambda: sgd(lr_scheduler=lambda t: 0.2 / t, begin_num_update=3), {}),
    "lr_mult and wd_mult": (sgd, {"lr_mult": 0.5, "wd_mult": 3}),
    "not_finite": (lambda: sgd(not_finite="skip"), {"ruined": True}),
    "parts": (lambda: {"table": kind("adagrad", True)(), "*": kind("adam", False)()}, {}),
    "catching up by Adam": (lambda: opt.Adam(learning_rate=0.05, lazy_update=False), {}),
    "a sweep": (kind("rmsprop", False), {}),
    **{name: (kind(name, True), {}) for name in ("groupadagrad", "centered", "adamw", "ftrl", "own")},
}
QUICK = {(bag, "clip_global_norm"), (product, "parts")}


def report(described):
    fallbacks, stypes = described.fallback_report(), described.storage_types()
    return (
        [(record.op, record.phase, record.nbytes, record.reason, record.remedy) for record in fallbacks],
        [(scan.table, scan.nbytes) for scan in fallbacks.table_scans],
        [stypes[key] for name in START for key in (name, f"grad({name})")],
    )


@pytest.mark.parametrize(
    ("model", "options"),
    [
        pytest.param(model, options, marks=() if (model, options) in QUICK else pytest.mark.slow)
        for model in (bag, product)
        for options in OPTIONS
    ],
)
def test_every_front_end_gives_the_same_weights_and_reports(model, options):
    optimizer, settings = OPTIONS[options]
    case = Case(model, optimizer, **settings)
    with graphc.fallback("ignore"):
        expected, exe = executor(case)
        assert bool(exe.fallback_report()) == (options == "a sweep")
        for name in START:
            assert np.isfinite(expected[name].asnumpy()).all()
            assert not np.allclose(expected[name].asnumpy(), START[name], atol=1e-3)
        for title, front_end in FRONT_ENDS.items():
            found, described = front_end(case)
            for name in START:
                np.testing.assert_allclose(found[name].asnumpy(), expected[name].asnumpy(), 1e-4, 1e-5, err_msg=title)
            assert described is None or report(described) == report(exe), title


def test_a_trainer_leaves_the_options_of_the_callers_optimizer_as_they_were():
    optimizer = opt.SGD(momentum=0.9, rescale_grad=0.5)
    trainer(Case(bag, lambda: optimizer, lr_mult=2))
    assert (optimizer.lazy_update, optimizer.rescale_grad, optimizer.lr_mult) == (None, 0.5, {})
