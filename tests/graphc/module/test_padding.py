"""Padding is no key: a row of lists scores the same in any batch, through every front end."""

import pickle
import warnings

import numpy as np
import onnxruntime
import pyarrow as pa
import pytest

import graphc
from graphc import autograd, gluon, nd, sym
from graphc.io import DataBatch, FrameIter, Keys, Numbers, PrefetchingIter

pytestmark = pytest.mark.filterwarnings("error")

ROWS = pa.table({"tags": ["a", "b c d e f g"], "item": ["b", "h"], "y": [1.0, 0.0]})
TAGS, ITEM = sym.Variable("tags"), sym.Variable("item")
BUCKETED = {"tags": Keys("tags", split=" ", buckets=50), "item": Keys("item", namespace="tags", buckets=50)}
KEYED = {"tags": Keys("tags", split=" "), "item": Keys("item", namespace="tags")}


def table(*shape):
    return sym.Variable("table", shape=shape or (50, 8), init=graphc.init.Normal(1))


def keyed():
    return sym.KeyedTable("table", 8, init=graphc.init.Normal(1))


def module(vectors):
    net = sym.LinearRegressionOutput(vectors.sum(axis=1, keepdims=True), name="y")
    return graphc.mod.Module(net, [name for name in ("tags", "item") if name in net.list_arguments()])


def batches(model, columns, source=ROWS):
    return FrameIter(source, {name: columns[name] for name in model.data_names}, "y", 2)


def fitted(vectors, columns):
    model = module(vectors)
    model.fit(batches(model, columns), num_epoch=2, progress=False)
    return model


def assert_alone_as_beside(model):
    np.testing.assert_allclose(model.predict(ROWS[:1]).asnumpy(), model.predict(ROWS).asnumpy()[:1], rtol=1e-5)


def with_item():
    ids = sym.concat(TAGS, ITEM.expand_dims(1), dim=1)
    return keyed()[ids].sum(axis=1) / (TAGS != 0).sum(axis=1, keepdims=True)


LOOKUPS = {
    "index": (BUCKETED, lambda: table()[TAGS].sum(axis=1)),
    "vector": (BUCKETED, lambda: table(50)[TAGS]),
    "some columns": (BUCKETED, lambda: table()[TAGS, 2:].sum(axis=1)),
    "second axis": (BUCKETED, lambda: table(8, 50)[..., TAGS].sum(axis=0)),
    "two arrays": (BUCKETED, lambda: table()[TAGS, ITEM.expand_dims(1) % 8]),
    "Embedding": (BUCKETED, lambda: sym.Embedding(TAGS, table()).sum(axis=1)),
    "mean of a bag": (BUCKETED, lambda: sym.embedding_bag(TAGS, table(), mode="mean")),
    "another padding_id": (BUCKETED, lambda: sym.embedding_bag(TAGS, table(), mode="mean", padding_id=-1)),
    "one_hot": (BUCKETED, lambda: sym.one_hot(TAGS, 50).sum(axis=1) @ table()),
    "transposed": (BUCKETED, lambda: sym.take(table(), TAGS.T).sum(axis=0)),
    "remainder": (KEYED, lambda: table()[TAGS % 7 + 3].sum(axis=1)),
    "crossed": (BUCKETED, lambda: table()[(TAGS + ITEM.expand_dims(1)) % 50].sum(axis=1)),
    "ids from a lookup": (BUCKETED, lambda: table()[sym.arange(50, dtype="int64")[TAGS]].sum(axis=1)),
    "keyed": (KEYED, lambda: keyed()[TAGS].sum(axis=1)),
    "keyed, joined with an item": (KEYED, with_item),
}


@pytest.mark.parametrize("name", LOOKUPS)
@pytest.mark.sampled(3)
def test_a_row_scores_the_same_alone_and_beside_a_longer_one(name, tmp_path):
    columns, vectors = LOOKUPS[name]
    model = fitted(vectors(), columns)
    assert_alone_as_beside(model)
    model.save_checkpoint(tmp_path / "model", 2)
    assert graphc.mod.Module.load(tmp_path / "model", 2).symbol.tojson() == model.symbol.tojson()


def test_the_mean_of_a_bag_is_that_of_its_items_and_padding_gets_no_row():
    model = fitted(sym.embedding_bag(TAGS, keyed(), mode="mean"), KEYED)
    rows = model.get_params()[0]["table"]
    assert len(rows) == 7 and 0 not in rows
    expected = rows[KEYED["item"].encode(["a"]).asnumpy()].asnumpy().sum()
    np.testing.assert_allclose(model.predict(ROWS).asnumpy()[0], expected, rtol=1e-5)


def test_a_real_id_of_0_that_arithmetic_gives_is_read():
    model = fitted(table()[TAGS % 1].sum(axis=1), BUCKETED)
    row = model.get_params()[0]["table"].asnumpy()[0].sum()
    np.testing.assert_allclose(model.predict(ROWS).asnumpy()[:, 0], [row, 6 * row], rtol=1e-5)


@pytest.mark.parametrize("name", ["index", "keyed"])
def test_it_reaches_a_quantized_model_an_exported_one_and_the_saved_graph(name, tmp_path):
    columns, vectors = LOOKUPS[name]
    model = fitted(vectors(), columns)
    expected, tags = model.predict(ROWS).asnumpy(), columns["tags"].encode(ROWS).asnumpy()
    assert_alone_as_beside(model.quantized())
    graphc.onnx.export(model, tmp_path / "model.onnx")
    [served] = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"tags": tags})
    np.testing.assert_allclose(served, expected, rtol=1e-5)
    given = {"tags": nd.array(tags, dtype="int64"), "y_label": nd.zeros((2, 1)), **model.get_params()[0]}
    np.testing.assert_allclose(sym.load_json(model.symbol.tojson()).eval(**given)[0].asnumpy(), expected, rtol=1e-5)


def by_hand(model, train, batch):
    model.bind([("tags", (2, None))], [("y_label", (2,))])
    model.init_params()
    model.init_optimizer()
    model.forward_backward(batch(next(train)))
    model.update()


@pytest.mark.parametrize(
    "train",
    [
        lambda model, train: model.fit(PrefetchingIter(train), num_epoch=1, progress=False),
        lambda model, train: by_hand(model, train, lambda batch: batch),
        lambda model, train: by_hand(model, train, lambda batch: DataBatch(batch.data, batch.label)),
    ],
    ids=["prefetched", "a loop", "a loop with batches of its own"],
)
def test_every_way_to_train_a_module_gives_padding_no_row(train):
    model = module(keyed()[TAGS].sum(axis=1))
    train(model, batches(model, KEYED))
    assert len(model.get_params()[0]["table"]) == 7 and "padding_id" in model.symbol.tojson()


def test_version_1_reads_padding_as_it_did():
    model = fitted(keyed()[TAGS].sum(axis=1), {"tags": Keys("tags", split=" ", version=1)})
    model.fit(batches(model, KEYED), num_epoch=1, progress=False)
    assert 0 in model.get_params()[0]["table"] and model.columns["tags"].version == 1


def test_an_executor_and_a_function_skip_the_padding_of_a_batch():
    tags, ones = BUCKETED["tags"].encode(ROWS), nd.ones((50, 1))
    net = table(50, 1)[TAGS].sum(axis=1)
    assert net.eval(table=ones, tags=tags)[0].tolist() == [[1], [6]]
    exe = net.simple_bind(tags=(2, None), optimizer=graphc.optimizer.SGD(learning_rate=1))
    exe.arg_dict["table"][:] = 1
    assert exe.step(tags=tags)[0].tolist() == [[1], [6]] and exe.arg_dict["table"].tolist()[0] == [1]
    value, grad = graphc.value_and_grad(lambda weight, ids: weight[ids].sum())(ones, tags)
    assert value.item() == 7 and 0 not in grad.indices.tolist()


class Bag(gluon.HybridBlock):
    def __init__(self, embedding, ids):
        super().__init__()
        self.embedding, self.ids = embedding, ids

    def forward(self, tags):
        return self.embedding(self.ids(tags)).sum(axis=(1, 2))


@pytest.mark.parametrize(
    ("columns", "embedding", "ids"),
    [
        (BUCKETED, lambda: gluon.nn.Embedding(50, 1, weight_initializer="ones"), lambda tags: tags),
        (KEYED, lambda: gluon.nn.Embedding(50, 1, weight_initializer="ones"), lambda tags: (tags % 7 + 1)[:, ::-1]),
        (KEYED, lambda: gluon.nn.KeyedEmbedding(1, weight_initializer="ones"), lambda tags: tags.reshape((0, -1))),
    ],
    ids=["plain", "computed ids", "keyed"],
)
def test_a_block_skips_padding_in_training_in_prediction_and_once_exported(columns, embedding, ids, tmp_path):
    net, tags = Bag(embedding(), ids), next(FrameIter(ROWS, columns["tags"])).data[0]
    net.initialize()
    with autograd.record():
        counts = net(tags)
    counts.backward()
    assert counts.tolist() == [1, 6] == net(tags).tolist()
    net.export(tmp_path / "net")
    assert graphc.mod.Module.load(tmp_path / "net", 0).predict(tags.asnumpy()).tolist() == [1, 6]


def test_an_array_that_is_indexed_by_padded_ids_reads_zeros():
    tags = BUCKETED["tags"].encode(ROWS)
    assert nd.ones((50, 2))[tags, 0].sum(axis=1).tolist() == [1, 6]
    assert nd.ones((1, 50))[:, nd.concat(tags, tags.copy(), dim=1)].sum(axis=2).tolist() == [[2, 12]]
    tags %= 1
    assert nd.ones(1)[tags].sum(axis=1).tolist() == [1, 6]


def attention(mask):
    rows = table()[TAGS]
    return (sym.softmax(rows.sum(axis=2) + mask).expand_dims(2) * rows).sum(axis=1)


def layer(**options):
    return sym.relu(sym.FullyConnected(table()[TAGS], num_hidden=3, flatten=False, **options))


def bound(vectors):
    model = module(vectors)
    train = batches(model, BUCKETED)
    model.bind(train.provide_data, train.provide_label)


@pytest.mark.parametrize(
    ("vectors", "operator"),
    [
        (lambda: table()[TAGS].mean(axis=1), "mean"),
        (lambda: table()[TAGS].transpose((0, 2, 1)).max(axis=2), "max"),
        (lambda: attention(0), "softmax"),
        (lambda: layer().sum(axis=1), "sum"),
    ],
)
def test_a_reduction_that_counts_the_padding_is_a_warning_at_bind(vectors, operator):
    with pytest.warns(
        UserWarning, match=rf"test_padding.py(?s:.*)\({operator}\) runs over the lists in 'tags'"
    ) as seen:
        bound(vectors())
    assert len(seen) == 1


@pytest.mark.parametrize(
    "vectors",
    [
        lambda: table()[TAGS].mean(axis=2).sum(axis=1, keepdims=True),
        lambda: attention(-1e9 * (TAGS == 0)),
        lambda: layer(no_bias=True).sum(axis=1),
        lambda: (layer() * sym.sign(TAGS).expand_dims(2)).max(axis=1),
    ],
)
def test_one_that_a_mask_reaches_or_that_adds_only_zeros_is_not(vectors):
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        bound(vectors())
    assert not seen


def test_an_id_of_0_in_a_list_of_numbers_is_refused_where_a_lookup_would_take_it_for_padding():
    columns = {"tags": Numbers("tags", dtype="int64")}
    model = module(table()[TAGS].sum(axis=1))
    model.fit(batches(model, columns, {"tags": [[1], [2, 3]], "y": [0, 1]}), num_epoch=1, progress=False)
    with pytest.raises(graphc.FormatError, match="row 2, column 'tags': the list holds the id 0"):
        model.predict({"tags": [[1], [0, 3]]})


IDS = Numbers("ids", dtype="int64")


@pytest.mark.parametrize(
    "computed",
    [
        lambda F, ids: F.clip(ids, 1, 8),
        lambda F, ids: F.minimum(ids, 8),
        lambda F, ids: F.where(ids > 8, F.ones_like(ids), ids),
        lambda F, ids: F.floor(F.log1p(ids.astype("float32"))),
        lambda F, ids: F.sort(ids),
    ],
    ids=["clip", "minimum", "where", "buckets", "sort"],
)
def test_ids_that_are_capped_or_bucketed_keep_their_padding(computed):
    ids, ones = IDS.encode([[1], [2, 30]]), nd.ones(50)
    assert ones[computed(nd, ids)].sum(axis=1).tolist() == [1, 2]
    assert table(50)[computed(sym, TAGS)].sum(axis=1).eval(table=ones, tags=ids)[0].tolist() == [1, 2]


@pytest.mark.parametrize(
    "passed_on",
    [
        nd.array,
        lambda ids: pickle.loads(pickle.dumps(ids)),
        lambda ids: next(graphc.io.NDArrayIter(ids, None, 2)).data[0],
        lambda ids: next(iter(gluon.data.DataLoader(gluon.data.ArrayDataset(ids), 2))),
        lambda ids: next(iter(gluon.data.DataLoader(gluon.data.ArrayDataset(ids).transform(lambda x: x), 2))),
    ],
    ids=["array", "pickle", "NDArrayIter", "DataLoader", "transformed"],
)
def test_padding_is_known_after_a_copy_or_an_iterator(passed_on):
    assert nd.ones(50)[passed_on(IDS.encode([[1], [2, 3]]))].sum(axis=1).tolist() == [1, 2]
    recall = graphc.metric.Recall(1)
    recall.update(passed_on(IDS.encode([[4], [3, 0]])), np.array([[4], [0]]))
    assert recall.get()[1] == 0.75


def test_a_module_that_is_fitted_to_encoded_lists_gives_padding_no_row():
    model = module(keyed()[TAGS].sum(axis=1))
    train = graphc.io.NDArrayIter(KEYED["tags"].encode(ROWS), np.ones(2), 2, shuffle=True)
    model.fit(train, num_epoch=1, progress=False)
    assert len(model.get_params()[0]["table"]) == 7


def predicted(ids):
    model = module(table()[TAGS].sum(axis=1))
    model.bind([("tags", (2, 2))], for_training=False)
    model.init_params()
    return model.predict(ids)


@pytest.mark.parametrize(
    "look_up",
    [
        lambda ids: nd.ones(50)[ids],
        lambda ids: nd.ones(50)[ids[:, ::-1] + 1],
        lambda ids: table(50)[TAGS].eval(table=nd.ones(50), tags=ids),
        lambda ids: table(50)[TAGS].simple_bind(tags=(2, 2)).forward(tags=ids),
        lambda ids: graphc.value_and_grad(lambda weight, ids: weight[ids].sum())(nd.ones(50), ids),
        predicted,
    ],
    ids=["array", "computed", "eval", "executor", "function", "module"],
)
def test_every_lookup_refuses_a_list_that_holds_the_id_0(look_up):
    look_up(Numbers("ids", dtype="int64", missing=0).encode([[1], [None, 3]]))
    with pytest.raises(graphc.GraphcError, match="holds the id 0"):
        look_up(IDS.encode([[1], [0, 3]]))


def by_a_module(ids):
    model = module(table(50, 1)[TAGS].sum(axis=1))
    model.bind([("tags", (2, 2))], for_training=False)
    model.set_params({"table": nd.ones((50, 1))}, {})
    return model.predict(ids).sum()


@pytest.mark.parametrize(
    "count",
    [
        lambda ids: table(50)[TAGS].sum().eval(table=nd.ones(50), tags=ids)[0],
        lambda ids: table(50)[TAGS].sum().simple_bind(tags=(2, 2)).forward(tags=ids, table=nd.ones(50))[0],
        lambda ids: graphc.value_and_grad(lambda weight, ids: weight[ids].sum())(nd.ones(50), ids)[0],
        by_a_module,
    ],
    ids=["eval", "executor", "function", "module"],
)
def test_ids_that_are_computed_outside_the_graph_keep_their_padding_or_are_refused(count):
    ids = IDS.encode([[8], [9, 3]])
    assert count(ids % 7).asnumpy().item() == 3
    for hiding in (ids % 7 + 1, ids % 3):
        with pytest.raises(graphc.InvalidValueError, match="computed from padded lists"):
            count(hiding)


def test_computed_ids_serve_a_lookup_that_states_its_padding():
    counted = sym.take(table(50), TAGS, padding_id=1).sum()
    assert counted.eval(table=nd.ones(50), tags=IDS.encode([[8], [9, 3]]) + 1)[0].asnumpy().item() == 3


def test_a_0_in_a_list_that_no_table_is_read_by_is_a_number():
    dwell = Numbers("dwell").encode([[0.0], [2.0, 3.0]])
    assert (dwell + 1).tolist() == (TAGS + 1).eval(tags=dwell)[0].tolist() == [[1, 1], [3, 4]]


@pytest.mark.parametrize("batch_size", [1, 2, 3])
def test_a_ranking_metric_takes_no_padding_for_a_relevant_item(batch_size):
    rows = {"user": [0, 1, 2], "ids": [[1], [2, 3, 0], [0]]}
    model = graphc.mod.Module(table(3, 5)[sym.var("data")], label_names=None)
    model.bind([("data", (batch_size,))], for_training=False)
    model.set_params({"table": nd.array([[0, 0.5, 0, 0, 0.4], [0, 0, 0.5, 0.4, 0], [0.5, 0.4, 0, 0, 0]])})
    from_frame = FrameIter(rows, Numbers("user", dtype="int64"), IDS, batch_size)
    from_arrays = graphc.io.NDArrayIter(np.arange(3), IDS.encode(rows), batch_size)
    for data in (from_frame, from_arrays):
        assert model.score(data, "recall@2")[0][1] == pytest.approx((1 + 2 / 3 + 1) / 3)


def test_padding_is_neither_a_predicted_item_nor_an_excluded_one():
    recall = graphc.metric.Recall(2)
    recall.update(np.array([[0], [2]]), IDS.encode([[1], [2, 3]]))
    assert recall.get()[1] == 0.5
    found, _ = graphc.Index(np.eye(3)).search([[3, 2, 1]] * 2, 1, exclude=IDS.encode([[1], [1, 0]]))
    assert found.tolist() == [[0], [2]]


def test_lists_as_text_are_rows_and_outputs_of_several_widths_are_not_merged():
    rows = sym.identity(keyed()[TAGS], name="rows")
    model = module(rows.sum(axis=1))
    model.fit(FrameIter({"tags": [["a"], ["b"]], "y": [0, 1]}, Keys("tags"), "y", 1), num_epoch=1, progress=False)
    assert model.predict({"tags": ["['a']", "['b']"]}).tolist() == model.predict({"tags": [["a"], ["b"]]}).tolist()
    with pytest.raises(graphc.ShapeError, match="merge_batches=False"):
        model.part("rows").predict(pa.table({"tags": [["a"], ["a", "b"]]}))
