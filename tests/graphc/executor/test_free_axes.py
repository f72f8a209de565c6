import numpy as np
import pyarrow as pa
import pytest

import graphc
from graphc import io, sym


def programs(exe):
    return sum(map(len, exe._function._runners.values()))


def attention():
    """Its label, which is inferred, has the history's length."""
    table = sym.Variable("table", shape=(20, 4), init=graphc.init.Normal(1))
    x = table[sym.Variable("history")]
    mixed = sym.batch_dot(sym.softmax(sym.batch_dot(x, x, transpose_b=True)), x)
    return sym.LinearRegressionOutput(mixed.mean(axis=2), name="out")


def test_one_program_trains_on_every_length_as_a_binding_for_that_length_does():
    random = np.random.default_rng(0)
    exe = attention().simple_bind(optimizer="sgd", history=(3, None))
    for rows, length in [(3, 5), (2, 1), (3, 0), (4, 40), (3, 16)]:
        feed = {"history": random.integers(20, size=(rows, length)), "out_label": random.random((rows, length))}
        before = exe.arg_dict["table"].copy()
        assert exe.step(**feed)[0].shape == (rows, length)
        if length == 40:
            fixed = attention().simple_bind(optimizer="sgd", history=(rows, length))
            fixed.step(table=before, **feed)
            np.testing.assert_allclose(exe.arg_dict["table"].asnumpy(), fixed.arg_dict["table"].asnumpy(), atol=1e-5)
    assert programs(exe) == 1
    for length in (7, 9):
        assert exe.forward(history=np.zeros((2, length), "int64"))[0].shape == (2, length)
    assert programs(exe) == 2
    with pytest.raises(graphc.GraphcError, match="shape"):
        exe.step(history=np.zeros((2, 3), "int64"), out_label=np.zeros((2, 4)))


def test_the_other_axes_stay_fixed():
    exe = sym.Variable("x").sum(axis=1).simple_bind(x=(None, None, 2))
    assert exe.forward(x=np.ones((1, 3, 2)))[0].asnumpy().tolist() == [[3, 3]]
    with pytest.raises(graphc.GraphcError, match=r"bound with shape \(32, None, 2\)"):
        exe.forward(x=np.ones((1, 3, 3)))


@pytest.mark.parametrize(
    ("net", "words"),
    [
        (sym.FullyConnected(sym.Variable("x"), num_hidden=2, name="fc"), "'fc_weight'.*bound as None"),
        (sym.Variable("x") + sym.Variable("w", shape=(3, 7)), "'x' is None"),
        (sym.Variable("x", stype="csr") * 2, "only its first axis"),
    ],
)
def test_a_graph_that_needs_one_length_is_refused(net, words):
    with pytest.raises(graphc.GraphcError, match=words):
        net.simple_bind(x=(3, None))
    with pytest.raises(graphc.GraphcError, match=words):
        graphc.mod.Module(net, ["x"], None).bind([("x", (3, None))], for_training=False)


def test_a_module_fits_lists_of_any_length_and_scores_them_when_loaded(tmp_path):
    frame = pa.table({"tags": ["a", "b", "a|c|d", "b|c", "d|a", "b"], "y": [1, 0, 1, 0, 1, 0]})
    data = io.FrameIter(frame, {"data": io.Keys("tags", split="|", buckets=1000)}, label="y", batch_size=2)
    assert data.provide_data[0].shape == (2, None)
    logit = sym.embedding_bag(sym.Variable("data"), sym.Variable("tag_weight", shape=(1000, 1)), padding_id=0)
    model = graphc.mod.Module(sym.LogisticRegressionOutput(logit, name="out"))
    model.fit(data, optimizer=graphc.optimizer.SGD(learning_rate=1), num_epoch=5, progress=False)
    assert programs(model.executor) == 1
    model.save_checkpoint(tmp_path / "tags", 5)
    scores = graphc.mod.Module.load(tmp_path / "tags", 5).predict(frame).asnumpy().ravel()
    assert (scores > 0.5).tolist() == [True, False] * 3
