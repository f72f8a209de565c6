import copy
import gc

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import graphc
from graphc import autograd, gluon, nd, sym
from graphc.gluon import nn

IDS, LABEL = nd.array([[1, 2], [2, 5]], dtype="int64"), nd.array([1.0, 0.0])


def model(rows=8, *more):
    net = nn.HybridSequential()
    net.add(nn.Embedding(rows, 2, sparse_grad=True), *more, nn.Dense(1))
    net.initialize()
    return net


def train(net, trainer, ids=IDS):
    with autograd.record():
        loss = gluon.loss.L2Loss()(net(ids), LABEL)
    loss.backward()
    trainer.step(2)
    return loss


def values(net):
    return [p.data().tolist() for p in net.collect_params().values()]


def test_a_step_is_one_program_and_a_long_loop_keeps_nothing(monkeypatch):
    net = model(8, nn.Dense(3), nn.BatchNorm(), nn.Dropout(0.1))
    trainer = gluon.Trainer(net.collect_params(), "adam")
    kept = [train(net, trainer) for _ in range(3)]
    phases, run = [], graphc._running.runner.Runner.run
    with monkeypatch.context() as patch:
        patch.setattr(graphc._running.runner.Runner, "run", lambda self, p: phases.append(p) or run(self, p))
        assert train(net, trainer).asnumpy().shape == (2,) and phases == ["step"]
    gc.collect()
    before = len(gc.get_objects())
    for _ in range(300):
        train(net, trainer)
    gc.collect()
    assert len(gc.get_objects()) - before < 100
    assert kept[0].tolist() != kept[1].tolist()


def test_results_read_after_a_step_are_from_before_it():
    net = model()
    expected, trainer = net(IDS).asnumpy(), gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 5})
    with autograd.record():
        scores = net(IDS)
        loss, aside = scores.sum(), net(IDS) + 1
    loss.backward()
    trainer.step(1)
    assert_allclose(scores.asnumpy(), expected, atol=1e-6)
    assert_allclose(aside.asnumpy(), expected + 1, atol=1e-6)
    assert not np.allclose(net(IDS).asnumpy(), expected)


def test_a_large_gradient_is_not_stored_by_a_fused_step():
    net = model(100_000)
    train(net, gluon.Trainer(net.collect_params(), "sgd"))
    with pytest.raises(graphc.InvalidValueError, match=r"between backward\(\) and step"):
        net[0].weight.grad().asnumpy()
    assert net[1].weight.grad().asnumpy().any()


def test_a_bad_id_updates_nothing():
    net = model()
    trainer = gluon.Trainer(net.collect_params(), "sgd")
    train(net, trainer)
    before = values(net)
    with pytest.raises(graphc.IdError, match="test_gluon.py"):
        train(net, trainer, IDS + 7)
    assert values(net) == before
    train(net, trainer)
    assert values(net) != before


def test_a_parameter_that_backward_did_not_reach():
    net, spare = model(), gluon.Parameter("spare", shape=(2,))
    spare.initialize()
    trainer = gluon.Trainer([*net.collect_params().values(), spare], "sgd", {"wd": 1})
    before = spare.data().tolist()
    with pytest.raises(graphc.InvalidValueError, match="spare"):
        train(net, trainer)
    trainer.step(2, ignore_stale_grad=True)
    assert spare.data().tolist() == before


@pytest.mark.slow
def test_gradients_that_add_up_give_the_step_of_their_sum():
    net = model()
    net(IDS)
    twin = copy.deepcopy(net)
    twin.setattr("grad_req", "add")
    train(net, gluon.Trainer(net.collect_params(), "sgd"))
    for k in range(2):
        with autograd.record():
            loss = gluon.loss.L2Loss()(twin(IDS[k : k + 1]), LABEL[k : k + 1])
        loss.backward()
    gluon.Trainer(twin.collect_params(), "sgd").step(2)
    for ours, theirs in zip(values(twin), values(net), strict=True):
        assert_allclose(ours, theirs, atol=1e-7)
    twin.zero_grad()
    assert not any(p.grad().any() for p in twin.collect_params().values())


@pytest.mark.slow
def test_training_goes_on_from_saved_parameters_and_states(tmp_path):
    net, twin = model(), model()
    trainer, other = (gluon.Trainer(one.collect_params(), "adam") for one in (net, twin))
    train(net, trainer), train(net, trainer), train(twin, other)
    net.save_parameters(tmp_path / "params"), trainer.save_states(tmp_path / "states")
    twin.load_parameters(tmp_path / "params"), other.load_states(tmp_path / "states")
    train(net, trainer), train(twin, other)
    assert values(twin) == values(net)
    with pytest.raises(graphc.FormatError, match="another optimizer"):
        gluon.Trainer(net.collect_params(), "adagrad").load_states(tmp_path / "states")


@pytest.mark.parametrize(("count", "dtype"), [([1], "int64"), (1.5, "float32"), (-2, "int64"), (2**63 - 1, "int64")])
@pytest.mark.sampled(2)
def test_damaged_counts_of_steps_are_refused(count, dtype, tmp_path):
    net = model()
    train(net, trainer := gluon.Trainer(net.collect_params(), "adam"))
    trainer.save_states(tmp_path / "states")
    saved = nd.load(tmp_path / "states")
    nd.save(tmp_path / "states", saved | {"steps": nd.array([count] * len(saved["steps"]), dtype=dtype)})
    with pytest.raises(graphc.FormatError, match="counts of steps"):
        trainer.load_states(tmp_path / "states")


def test_a_file_that_does_not_fit_changes_nothing(tmp_path):
    net = model()
    net(IDS)
    before = values(net)
    nd.save(tmp_path / "file", {"0.weight": nd.ones((8, 2)), "1.weight": nd.ones((1, 5)), "1.bias": nd.ones(1)})
    with pytest.raises(graphc.ShapeError, match="does not fit"):
        net.load_parameters(tmp_path / "file")
    assert values(net) == before


@pytest.mark.slow
def test_an_export_is_a_checkpoint(tmp_path):
    net = model(8, nn.BatchNorm())
    train(net, gluon.Trainer(net.collect_params(), "sgd"))
    net.export(tmp_path / "net")
    symbol, args, states = graphc.model.load_checkpoint(str(tmp_path / "net"), 0)
    assert_allclose(symbol.eval(data=IDS, **args, **states)[0].asnumpy(), net(IDS).asnumpy(), atol=1e-6)


def test_blocks_on_symbols_train_in_an_executor():
    loss = gluon.loss.L2Loss()(model()(sym.var("ids")), sym.var("label"))
    exe = loss.simple_bind(ids=(2, 2), label=(2,), optimizer=graphc.optimizer.SGD(learning_rate=0.3))
    losses = [exe.step(ids=IDS, label=LABEL)[0].sum().item() for _ in range(30)]
    assert losses[-1] < losses[0] / 2


class Linear(gluon.Block):
    def __init__(self):
        super().__init__()
        self.weight = gluon.Parameter(shape=(50, 1), stype="row_sparse", grad_stype="row_sparse")

    def forward(self, x):
        return nd.dot(x, self.weight.row_sparse_data(x.indices))


def test_a_row_sparse_parameter_changes_in_the_rows_of_the_batch():
    net, x = Linear(), nd.array(scipy.sparse.eye(2, 50, 3, "float32", "csr"))
    net.initialize(graphc.init.One())
    train(net, gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1, "wd": 0.25}), x)
    assert net.weight.data().asnumpy()[2:6, 0].tolist() == [1, 0.75, 0.25, 1]
    assert net.weight.row_sparse_data(nd.array([4, 4])).indices.tolist() == [4]


def test_reports_cite_the_line_in_forward():
    net, x = Linear(), nd.array(scipy.sparse.eye(2, 50, 3, "float32", "csr"))
    net.initialize()
    net.forward = lambda x: nd.exp(x * net.weight.data().T)
    assert "nd.exp(x * net.weight.data().T)" in str(net.fallback_report(x))
    net = model()
    assert net.storage_types(IDS)[f"grad({net[0].weight.name})"] == "row_sparse"
    assert net[0].weight.name in str(net.explain(IDS))


def test_names_and_shared_parameters():
    net = nn.Sequential(prefix="net_")
    with net.name_scope():
        net.add(nn.Dense(2), nn.Dense(2))
        net.add(nn.Dense(2, params=net[1].params))
    assert list(net.collect_params(".*weight")) == ["net_dense0_weight", "net_dense1_weight"]
    net.initialize()
    with pytest.raises(gluon.DeferredInitializationError):
        net[0].weight.data()
    net(nd.ones((1, 5)))
    assert net[0].weight.shape == (2, 5) and net[2].weight is net[1].weight


def test_blocks_in_a_plain_list_are_refused():
    net = gluon.Block()
    net.layers = [nn.Dense(1)]
    with pytest.raises(graphc.InvalidValueError, match="would not be trained"):
        net.collect_params()


@pytest.mark.parametrize(("last", "sizes"), [("keep", [2, 2, 1] * 2), ("discard", [2] * 4), ("rollover", [2] * 5)])
def test_the_last_batch(last, sizes):
    loader = gluon.data.DataLoader(gluon.data.ArrayDataset(np.arange(5)), 2, last_batch=last)
    assert [len(batch) for _ in range(2) for batch in loader] == sizes


@pytest.mark.parametrize("one_by_one", [False, True])
def test_shuffled_batches_keep_examples_whole_and_sparse(one_by_one):
    dataset = gluon.data.ArrayDataset(scipy.sparse.eye(20, format="csr"), nd.arange(20), list(range(20)))
    graphc.random.seed(0)
    [(x, y, z)] = gluon.data.DataLoader(dataset.transform_first(lambda x: x) if one_by_one else dataset, 20, True)
    assert x.stype == "csr" and sorted(z.tolist()) == list(range(20)) != z.tolist()
    assert_array_equal(x.indices.asnumpy(), y.asnumpy(), strict=False)
    assert y.tolist() == z.tolist()


@pytest.mark.parametrize("read", ["nothing", "loss", "gradient"])
def test_a_keyed_embedding_trains_as_in_an_executor(read, tmp_path):
    keys, net = nd.array([[2**60, -5], [7, 2**60]], dtype="int64"), nn.KeyedEmbedding(2, min_count=2)
    net.initialize()
    graphc.random.seed(0)
    exe = sym.square(net(sym.var("keys")) - 1).simple_bind(keys=(2, 2), optimizer="adagrad")
    trainer = gluon.Trainer(net.collect_params(), "adagrad")
    for step in range(4):
        with autograd.record():
            loss = nd.square(net(keys) - 1)
        if read == "loss":
            loss.asnumpy()
        loss.backward()
        if read == "gradient" and step:
            assert net.weight.grad().indices.tolist() == [-5, 7, 2**60]
        trainer.step(1)
        assert_allclose(loss.asnumpy(), exe.step(keys=keys)[0].asnumpy(), rtol=1e-5)
    assert_allclose(net(keys).asnumpy(), exe.arg_dict[net.weight.name][keys].asnumpy(), rtol=1e-5)
    assert net(keys).all() and not net(keys + 1).any() and len(net.weight.data()) == 3
    net.save_parameters(tmp_path / "file")
    twin = nn.KeyedEmbedding(2)
    twin.load_parameters(tmp_path / "file")
    assert twin(keys).tolist() == net(keys).tolist()


@pytest.mark.parametrize("name", ["item_bias", "gamma", "beta"])
def test_a_blocks_initializer_fills_a_parameter_whatever_its_name(name):
    params = gluon.ParameterDict()
    plain, own = params.get(name, shape=(1,)), params.get(f"own_{name}", shape=(1,), init="ones")
    params.initialize(graphc.init.Constant(7))
    assert (plain.data().tolist(), own.data().tolist()) == ([7], [1])


def test_gradients_are_clipped_between_backward_and_the_step():
    param = gluon.Parameter(shape=(2,), init="zeros")
    param.initialize()
    with autograd.record():
        loss = param.data() * nd.array([3, 4])
    loss.backward()
    assert gluon.utils.clip_global_norm([param.grad()], 1) == pytest.approx(5)
    assert gluon.utils.clip_global_norm([param.grad()], 2, check_isfinite=False).tolist() == pytest.approx([1])
    gluon.Trainer([param], "sgd", {"learning_rate": 1}).step(1)
    assert param.data().tolist() == pytest.approx([-0.6, -0.8])
    with pytest.warns(UserWarning, match="nan"):
        gluon.utils.clip_global_norm([nd.array([np.nan])], 1)
