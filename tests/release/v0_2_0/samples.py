"""What 0.2.0 stored beyond 0.1.0, and how each thing is put to use once it is read back.

Only names that its manual shows appear here, so that the same code runs on the release and on every later version.
"""

import dataclasses
import datetime
import decimal
import json

import numpy as np
import pyarrow as pa
import scipy.sparse

import graphc
from graphc import autograd, gluon, init, io, lr_scheduler, metric, nd, optimizer, sym
from graphc.gluon import nn
from tests.release.v0_1_0 import samples as first
from tests.release.v0_1_0.samples import MATRIX, Sample, fields, plain, waves

OPTIMIZERS = first.OPTIMIZERS


def loaded(prefix, epoch, **options):
    """The seed has to be overruled by what was saved."""
    graphc.random.seed(1)
    return graphc.mod.Module.load(prefix, epoch, **options)


# Symbols


def varied_symbol():
    """Masks, and operators and parameters that 0.1.0 lacked."""
    x, ids = sym.Variable("x", stype="csr"), sym.Variable("ids", dtype="int64")
    table = sym.Variable("table", shape=(5, 4))
    rows = sym.Embedding(ids, table, padding_id=0, name="rows")
    high, low = rows > 0.5, rows < 0.9
    whole = sym.cast(ids, dtype="int32") > 0
    masks = [high * rows, 1 - high, high + low, sym.where(high & ~low | (high ^ low), rows, -rows), whole * 3]
    scores = sym.einsum("bd,kd->bk", rows, table, name="scores")
    ranked = [sym.topk(scores, k=2, ret_typ="value"), sym.argsort(scores, dtype="int64"), sym.cumsum(scores, axis=1)]
    pooled = [sym.embedding_bag(x, table, mode="max"), sym.segment_sum(rows, ids % 3, 3), x.mean(axis=1, stored=True)]
    return sym.Group([*masks, *ranked, *pooled, np.logaddexp(rows, sym.gelu(rows)), np.rint(rows * 5)])


def evaluated(symbol):
    exe = symbol.simple_bind(fallback="ignore", ids=(2,), x=(2, 5))
    exe.copy_params_from({"table": abs(waves(5, 4))})
    outputs = exe.forward(ids=[4, 0], x=scipy.sparse.csr_matrix(MATRIX.T[1:3], dtype="float32"))
    return {"names": [symbol.list_arguments(), symbol.list_outputs()], "outputs": outputs}


# States that hold their optimizer's settings


def parts():
    """With every option and every schedule that `OPTIMIZERS` lacks."""
    shared = {"clip_global_norm": 2, "begin_num_update": 1}
    warmup = {"warmup_steps": 2, "warmup_begin_lr": 0.01}
    schedules = [
        lr_scheduler.PolyScheduler(9, base_lr=0.2, pwr=3, final_lr=0.01, **warmup),
        lr_scheduler.CosineScheduler(9, base_lr=0.1, final_lr=0.01, warmup_mode="constant", **warmup),
        lr_scheduler.MultiFactorScheduler([2, 5], 0.5, base_lr=0.05),
    ]
    made = {
        "deep": optimizer.AdaGrad(initial_accumulator_value=0.1, lr_scheduler=schedules[0], **shared),
        "w*": optimizer.SGD(momentum=0.5, rescale_grad=0.25, lr_scheduler=schedules[1], **shared),
        "*": optimizer.RMSProp(epsilon=1e-3, clip_weights=0.9, wd=0.1, lr_scheduler=schedules[2], **shared),
    }
    made["*"].set_lr_mult({"head_bias": 3})
    made["*"].set_wd_mult({"norm_beta": 2})
    return made


def own_schedule():
    """A checkpoint holds no code, so this one has to be given again."""
    return optimizer.Adam(epsilon=1e-3, lazy_update=True, lr_scheduler=lambda step: 0.1 / (1 + step))


SETTINGS = OPTIMIZERS | {"parts": parts, "own": own_schedule}


def fit_clicks(module, epoch, **options):
    ids, clicks = np.arange(48).reshape(24, 2) ** 2 // 3 % 11, np.float32(waves(24, 1) > 0)
    batches = io.NDArrayIter({"ids": ids}, {"click": clicks}, 8, True)
    module.fit(batches, begin_epoch=epoch, num_epoch=epoch + 1, progress=False, **options)
    return module


def trained_on_clicks(name):
    graphc.random.seed(0)
    return fit_clicks(graphc.mod.Module(first.click_model(), ["ids"], ["click"]), 0, optimizer=SETTINGS[name]())


# Keyed tables, and checkpoints of the changes

TALL = 16_385  # A table of width 4 is then just large enough to be saved as its changes.


def keyed_model(evicting=True):
    """Keyed tables of both dtypes: one with keys that wait for a row, and one that evicts."""
    keys = sym.Variable("keys")
    waiting = sym.KeyedTable("waiting", 3, init=init.Normal(0.5), min_count=2, lr_mult=2)
    few = sym.KeyedTable("few", 2, init=init.Uniform(0.5), max_rows=12 if evicting else None, dtype="float64")
    rows = sym.concat(waiting[keys], sym.cast(few[keys], dtype="float32"), dim=1)
    score = sym.FullyConnected(rows, num_hidden=1, name="head")
    return sym.LogisticRegressionOutput(score, sym.Variable("click"), name="output")


def tall_model():
    ids = sym.Variable("keys") % TALL
    dense = sym.Variable("dense", shape=(TALL, 4), init=init.Zero())
    sparse = sym.Variable("sparse", shape=(TALL, 4), stype="row_sparse", init=init.Zero())
    score = sym.dot(dense[ids] + sparse[ids], nd.array(waves(4, 1)))
    return sym.LogisticRegressionOutput(score, sym.Variable("click"), name="output")


def keys_of(numbers):
    """Spread over all of int64."""
    return (np.uint64(numbers) * np.uint64(0x9E3779B97F4A7C15)).view("int64")


def fit_day(module, day, comm=None, **options):
    """Each day some keys go, some come, and some are met only once."""
    numbers = np.arange(16) ** 2 // 5 % 14 + 5 * day
    share = {"num_parts": comm.size, "part_index": comm.rank} if comm else {}
    clicks = np.float32(numbers[:, None] % 3 == 0)
    batches = io.NDArrayIter({"keys": keys_of(numbers)}, {"click": clicks}, 4 // (comm.size if comm else 1), **share)
    module.fit(batches, begin_epoch=day, num_epoch=day + 1, progress=False, **options)
    return module


def drop_rows(module):
    """What is evicted depends on when each row was last used."""
    parameters = module.get_params()[0]
    if "waiting" in parameters:
        parameters["waiting"].evict(idle_steps=6)
    else:
        table = parameters["sparse"]
        nd.sparse.retain(table, table.indices[1:]).copyto(table)
    return module


def next_day(module, day):
    return drop_rows(fit_day(module, day))


def stored_rows(module):
    """The parameters, with only those rows of a tall dense table that are not zero."""
    return plain(
        {name: x.tostype("row_sparse") if name == "dense" else x for name, x in module.get_params()[0].items()}
    )


def predicted_for_keys(module):
    return plain(module.predict(keys_of(np.arange(32))))


# Columns

COLUMN_NAMES = ["click", "site", "app", "item", "seen", "tags", "price", "size", "paid"]
TEXT_OPTIONS = {
    "delimiter": ";",
    "column_names": COLUMN_NAMES,
    "skip_rows": 1,
    "encoding": "latin-1",
    "missing_values": ["?", "NA"],
}
TEXT = """exported on the first day
1;café.example;007;1.10;1.1|007|pen;a b;0.5;small;yes
0;café.example ;7;1.1;;b;?;large;no
1;NA;+7.0;00123;123|pen||mug|hat;c d e f;1e-2;;yes
0;null;1e10;123;mug;;2;small;no
1;True;-0;pen;TRUE|true;a;true;large;no
0;TRUE;?;mug;hat|1.10;a  c;-1.5;NA;yes
"""
# Values of each type that the hash spells, by the type's name.
VALUES = {
    "string": pa.array(["café", "cafe\u0301", " 007\xa0", "+7.0", "1.10", "-0.0", "1e10", "FALSE", "NA", "", None]),
    "bytes": pa.array([b"\xff\x00", b"007", None]),
    "int64": pa.array([7, -7, 2**63 - 1, None]),
    "uint64": pa.array([2**64 - 1], pa.uint64()),
    "float64": pa.array([7.0, 1.1, 1e-5, 1e15, -0.0, float("inf"), float("nan")]),
    "float32": pa.array([1.1, 7.0], pa.float32()),
    "decimal": pa.array([decimal.Decimal("1.10"), decimal.Decimal("100.00")]),
    "bool": pa.array([True, False, None]),
    "date": pa.array([datetime.date(2024, 1, 31)]),
    "timestamp": pa.array([datetime.datetime(2024, 1, 31, *time) for time in [(), (9, 30), (9, 30, 0, 250_000)]]),
    "zoned": pa.array([datetime.datetime(2024, 1, 31, 9, 30)], pa.timestamp("s", "+01:00")),
    "dictionary": pa.array(["pen", "007", "pen"]).dictionary_encode(),
}


def columns():
    return {
        "fields": io.Keys(["site", "app"]),
        "item": io.Keys("item", buckets=50),
        "seen": io.Keys("seen", namespace="item", buckets=50, split="|", max_length=3, keep="last"),
        "tags": io.Keys("tags", split=" "),
        "price": io.Numbers(["price"], missing=-1),
        "size": io.Categories("size", ["small", "large", None]),
        "paid": io.Categories("paid", {"no": -0.5, "yes": 1.5}),
    }


def column_model():
    """Its lookups read the padding of both lists like any key, and train it."""
    inputs = {name: sym.Variable(name) for name in columns()}
    keyed = sym.KeyedTable("keyed", 2, init=init.Normal(0.5))
    items = sym.Variable("items", shape=(50, 2), init=init.Normal(0.5))
    sizes = sym.Variable("sizes", shape=(3, 2), init=init.Normal(0.5))
    looked_up = [keyed[inputs["fields"]].sum(axis=1), keyed[inputs["tags"]].sum(axis=1), items[inputs["item"]]]
    looked_up += [sym.embedding_bag(inputs["seen"], items, mode="mean"), sizes[inputs["size"]]]
    features = sym.concat(*looked_up, inputs["price"], inputs["paid"].reshape((-1, 1)), dim=1)
    score = sym.FullyConnected(features, num_hidden=1, name="head")
    return sym.LogisticRegressionOutput(score, sym.Variable("click"), name="output")


def fit_rows(module, path, descriptions, epoch, **options):
    batches = io.FrameIter(path, descriptions, label="click", batch_size=3, **TEXT_OPTIONS)
    module.fit(batches, begin_epoch=epoch, num_epoch=epoch + 1, progress=False, **options)
    return module


def trained_on_rows(path):
    graphc.random.seed(0)
    module = graphc.mod.Module(column_model(), list(columns()), ["click"])
    return fit_rows(module, path, columns(), 0, optimizer="adagrad", optimizer_params={"learning_rate": 0.5})


def frame():
    """Some of the file's values in other types, and some new ones."""
    return pa.table(
        {
            "site": ["café.example", None, "new"],
            "app": [7.0, None, 1e10],
            "item": [123, 7, None],
            "seen": ["pen|7", None, "a|b|c|1.1"],
            "tags": ["b a", "", "c"],
            "price": [0.5, None, 3],
            "size": ["large", None, "small"],
            "paid": ["no", "yes", "yes"],
        }
    )


def encoded(source, descriptions, **options):
    return plain(next(io.FrameIter(source, descriptions, batch_size=100, **options)).data)


def keys_by_type(description):
    """`description` is of the column `item`."""
    return {name: encoded(pa.table({"item": values}), {"item": description}) for name, values in VALUES.items()}


def one_key_model():
    """What it saves is the description of one column, with no buckets that could hide a changed key."""
    net = sym.LinearRegressionOutput(sym.KeyedTable("table", 1)[sym.Variable("item")], name="output")
    batches = io.FrameIter(pa.table({"item": ["pen"], "y": [1]}), {"item": io.Keys("item")}, label="y")
    module = graphc.mod.Module(net, ["item"])
    module.fit(batches, num_epoch=1, progress=False)
    return module


# Quantized tables


def table_inputs():
    ids = np.arange(16).reshape(8, 2) ** 2 % 11
    return {"ids": ids, "x": scipy.sparse.csr_matrix(np.maximum(waves(8, 11), 0))}


def trained_tables():
    """A dense, a row_sparse, a keyed and a transposed table."""
    graphc.random.seed(0)
    ids, x = sym.Variable("ids"), sym.Variable("x", stype="csr")
    dense = sym.Variable("dense", shape=(11, 4), init=init.Normal(0.5))
    sparse = sym.Variable("sparse", shape=(11, 4), stype="row_sparse", init=init.Zero())
    rows = dense[ids] + sparse[ids] + sym.KeyedTable("keyed", 4, init=init.Normal(0.5))[ids]
    hidden = rows.sum(axis=1) + sym.FullyConnected(x, num_hidden=4, name="wide")
    module = graphc.mod.Module(
        sym.LinearRegressionOutput(hidden, sym.Variable("y"), name="output"), ["ids", "x"], ["y"]
    )
    batches = io.NDArrayIter(table_inputs(), {"y": waves(8, 4)}, 4)
    module.fit(batches, optimizer_params={"learning_rate": 0.5}, num_epoch=1, progress=False)
    return module


# Blocks and trainers

TRAINERS = {
    "adam": {"learning_rate": 0.05, "epsilon": 1e-3},
    "sgd": {"learning_rate": 0.1},  # which has counts of steps, and no states
    "rmsprop": {"learning_rate": 0.01, "epsilon": 1e-3, "centered": True, "lazy_update": True},
}
BLOCK_IDS = np.arange(16).reshape(8, 2) ** 2 % 11


class Clicks(gluon.HybridBlock):
    """Nested blocks, both kinds of table, running statistics and a constant."""

    def __init__(self, keyed=True):
        super().__init__(prefix="clicks_")
        with self.name_scope():
            self.table = nn.Embedding(11, 3, sparse_grad=True)
            self.other = nn.KeyedEmbedding(3, min_count=2) if keyed else nn.Embedding(11, 3)
            self.layers = nn.HybridSequential()
            with self.layers.name_scope():
                self.layers.add(nn.BatchNorm(), nn.Dense(2, activation="tanh"), nn.Dense(1))
            self.scale = gluon.Constant("scale", [2.0])

    def hybrid_forward(self, F, ids, scale):
        return self.layers((self.table(ids) + self.other(ids)).sum(axis=1)) * scale


def new_block(seed, keyed=True):
    graphc.random.seed(seed)
    block = Clicks(keyed)
    block.initialize(init.Normal(0.5))
    return block


def new_trainer(block, name):
    return gluon.Trainer(block.collect_params(), name, TRAINERS[name])


def block_parameters(block):
    return plain({name: parameter.data() for name, parameter in block.collect_params().items()})


def stepped(block, trainer, steps):
    for step in steps:
        ids = nd.array(BLOCK_IDS * step % 11, dtype="int64")
        with autograd.record():
            loss = gluon.loss.SigmoidBCELoss()(block(ids), nd.array(waves(8, 1) > 0))
        loss.backward()
        trainer.step(8)
    return block_parameters(block)


def export(block, prefix):
    """The graph keeps the path of this line."""
    block.export(prefix, 1)


def block_predictions(block):
    return plain(block(nd.array(BLOCK_IDS, dtype="int64")))


# Reports


def explanation():
    """It has a table scan."""
    words = sym.Variable("words", shape=(5000, 4))
    loss = words[sym.Variable("ids")].sum() + sym.sum(words * words, name="penalty")
    return sym.Group([loss, sym.Variable("x", stype="csr") + 1]).explain(x=(8, 100), ids=(8,))


def documents():
    return {"report": explanation().fallbacks, "explanation": explanation(), "profile": first.profile()}


# Pickles


def ranked(its, labels=(2, 0)):
    its.update([np.array(labels)], [waves(2, 4)])
    return its.get_name_value()


def classified(its, labels=(0, 1, 1, 0)):
    extras = {"groups": np.array([1, 1, 2, 2]) + labels[0] * 2} if isinstance(its, metric.GroupAUC) else {}
    its.update([nd.array(labels)], [nd.array([0.1, 0.8, 0.4, 0.6])], weights=np.arange(1, 5), **extras)
    return its.get_name_value()


def measuring(make, measure, labels):
    def used():
        measure(its := make(), labels)
        return its

    return Sample(used, measure)


def layer(make, inputs=lambda: [nd.array(waves(2, 3))]):
    def initialized():
        graphc.random.seed(0)
        (its := make()).initialize()
        its(*inputs())
        return its

    return Sample(initialized, lambda its: its(*inputs()))


def loss(make):
    return layer(make, lambda: [nd.array(waves(2, 3)), nd.array(np.eye(2, 3))])


def chained(container):
    container.add(nn.Dense(2), nn.Swish())
    return container


def looked_up(embedding):
    embedding.initialize()
    return embedding(nd.array([3, 4], dtype="int64"))


def trained_block():
    block = new_block(0, keyed=False)
    stepped(block, new_trainer(block, "adam"), [1])
    return block


def weight():
    parameter = gluon.Parameter("a_weight", shape=(2, 3), lr_mult=2, init=init.Constant(3), grad_stype="row_sparse")
    parameter.initialize()
    return parameter


def parameter_fields(its):
    return fields("name", "shape", "grad_req", "lr_mult")(its), its.data()


def store():
    its = graphc.kvstore.create("local")
    its.init("w", nd.array(waves(2, 3)))
    its.set_optimizer(optimizer.SGD(learning_rate=0.5, momentum=0.5))
    pushed(its)
    return its


def pushed(its):
    its.push("w", nd.ones((2, 3)))
    its.pull("w", out=(pulled := nd.zeros((2, 3))))
    return pulled


def dataset():
    return gluon.data.ArrayDataset(nd.array(MATRIX, dtype="float32").tostype("csr"), np.arange(5.0))


def swapped(row, label):
    return label, row


def history():
    module = graphc.mod.Module(first.click_model(), ["ids"], ["click"])
    batches = io.NDArrayIter({"ids": BLOCK_IDS}, {"click": np.float32(waves(8, 1) > 0)}, 8)
    return module.fit(batches, batches, "logloss", num_epoch=2, early_stopping=1, progress=False)


def updater_of_parts():
    its = optimizer.get_updater({"default": OPTIMIZERS["adam"](), "*": OPTIMIZERS["adagrad"]()})
    updated_by_parts(its)
    return its


def updated_by_parts(updater):
    weights = {stype: nd.array(waves(5, 4)).tostype(stype) for stype in first.STYPES[:2]}
    for stype, its in weights.items():
        updater(stype, nd.array(MATRIX / 4, dtype="float32").tostype(stype), its)
    return weights


_LAYERS = {
    "Dense": lambda: nn.Dense(2, activation="relu"),
    "Activation": lambda: nn.Activation("tanh"),
    "LeakyReLU": lambda: nn.LeakyReLU(0.1),
    "Dropout": lambda: nn.Dropout(0.5),
    "Lambda": lambda: nn.Lambda(nd.tanh),
    "HybridLambda": lambda: nn.HybridLambda("tanh"),
    "Sequential": lambda: chained(nn.Sequential()),
    "HybridSequential": lambda: chained(nn.HybridSequential()),
    **{cls.__name__: cls for cls in (nn.BatchNorm, nn.LayerNorm, nn.Flatten, nn.PReLU)},
    **{cls.__name__: cls for cls in (nn.ELU, nn.SELU, nn.GELU, nn.Swish)},
}
_LOSSES = ("L1Loss", "L2Loss", "HuberLoss", "HingeLoss", "SquaredHingeLoss", "LogisticLoss", "SigmoidBCELoss")

PICKLES = first.PICKLES | {
    "Symbol-masks": Sample(varied_symbol, evaluated),
    "Symbol-keyed": Sample(keyed_model, lambda its: (its.list_arguments(), its.attr_dict())),
    "Updater of parts": Sample(updater_of_parts, updated_by_parts),
    **{name: measuring(getattr(metric, name), classified, (1, 0, 0, 1)) for name in ("F1", "LogLoss")},
    "GroupAUC": measuring(lambda: metric.GroupAUC("user"), classified, (1, 0, 0, 1)),
    **{
        name: measuring(lambda name=name: getattr(metric, name)(3), ranked, (1, 3))
        for name in ("Recall", "NDCG", "MRR")
    },
    "EarlyStopping": Sample(
        lambda: graphc.callback.EarlyStopping(2, monitor="auc", mode="max", min_delta=0.5, restore_best=False),
        fields("patience", "monitor", "mode", "min_delta", "restore_best"),
    ),
    "History": Sample(history, fields("epochs", "train", "validation", "best_epoch", "skipped")),
    "NotFinite": Sample(
        lambda: graphc.model.find_not_finite(1 / sym.Variable("x"), {"x": np.array([1.0, 0.0])}),
        fields("name", "operator", "location", "row"),
    ),
    "ScanRecord": Sample(lambda: explanation().table_scans[0], dataclasses.asdict),
    "report of scans": Sample(lambda: explanation().fallbacks, lambda its: json.loads(its.to_json())),
    "Keys": Sample(lambda: io.Keys("item"), keys_by_type),
    "Numbers": Sample(lambda: io.Numbers("price", missing=2, dtype="float64"), lambda its: encoded(frame(), its)),
    "Categories": Sample(lambda: columns()["size"], lambda its: encoded(frame(), its)),
    "columns": Sample(columns, lambda its: encoded(frame(), its)),
    "FrameIter": Sample(
        lambda: io.FrameIter("rows.txt", columns(), label="click", batch_size=4, **TEXT_OPTIONS),
        lambda its: [(batch.data, batch.label) for batch in its],
    ),
    "KVStore": Sample(store, pushed),
    **{name: layer(make) for name, make in _LAYERS.items()},
    "Embedding": layer(lambda: nn.Embedding(11, 2), lambda: [nd.array(BLOCK_IDS)]),
    "KeyedEmbedding": Sample(lambda: nn.KeyedEmbedding(2, min_count=2), looked_up),  # it pickles until it has a table
    **{name: loss(getattr(gluon.loss, name)) for name in _LOSSES},
    "SoftmaxCrossEntropyLoss": loss(lambda: gluon.loss.SoftmaxCELoss(sparse_label=False)),
    "trained block": Sample(trained_block, lambda its: stepped(its, new_trainer(its, "sgd"), [2])),
    "Parameter": Sample(weight, parameter_fields),
    "gluon.Constant": Sample(lambda: trained_block().scale, parameter_fields),
    "ParameterDict": Sample(
        lambda: trained_block().collect_params(), lambda its: {k: p.data() for k, p in its.items()}
    ),
    "ArrayDataset": Sample(dataset, lambda its: (len(its), its[2])),
    "transformed dataset": Sample(lambda: dataset().transform(swapped), lambda its: (len(its), its[2])),
    "DataLoader": Sample(lambda: gluon.data.DataLoader(dataset(), 2), list),
    "DeferredInitializationError": first.raised(gluon.DeferredInitializationError),
}
WITHOUT_PICKLES = first.WITHOUT_PICKLES | {"KeyedNDArray", "Trainer", "Block", "HybridBlock", "Loss", "Dataset"}

# Names

CREATED_BY_NAME = first.CREATED_BY_NAME | {
    "metric": f"{first.CREATED_BY_NAME['metric']} f1 logloss recall@5 ndcg@5 mrr"
}


def instances():
    """One of each thing that users hold, for the names of its attributes."""
    module = fit_day(graphc.mod.Module(keyed_model(), ["keys"], ["click"]), 0)
    made = {
        "KeyedNDArray": module.get_params()[0]["few"],
        "Trainer": new_trainer(new_block(0), "adam"),
    }
    return first.instances() | made | {name: PICKLES[name].make() for name in PICKLES if name not in first.PICKLES}
