import math
import tracemalloc

import numpy as np
import pytest

import graphc
from graphc import gluon, init, nd, sym
from graphc._running import seeds
from graphc.runtime.process import counters
from tests.support.layouts import LAYOUTS, in_layout, tall_table


@init.register
class Shifted(init.Initializer):
    def __init__(self, shift=5):
        super().__init__(shift=shift)
        self.shift = shift

    def _init_weight(self, name, arr):
        nd.random.uniform(self.shift, self.shift + 1, out=arr)


def values_of(initializer, shape, name="w", layout="dense", dtype=np.float32, seed=0):
    graphc.random.seed(seed)
    array = in_layout(np.zeros(shape, dtype), layout)
    initializer._fill(name, array._store)
    assert array._store.layout == layout
    return array.asnumpy()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("initializer", "deviation", "bound"),
    [
        (init.Uniform(), 0.07 / math.sqrt(3), 0.07),
        (init.Normal(0.5), 0.5, None),
        (init.Xavier(), math.sqrt(1 / 500), math.sqrt(3 / 500)),
        (init.Xavier("gaussian", "in", 2), math.sqrt(2 / 200), None),
        (init.Xavier("gaussian", "out", 2), math.sqrt(2 / 800), None),
        (init.MSRAPrelu(slope=1), math.sqrt(1 / 500), None),
    ],
)
def test_random_values_have_their_spread(initializer, deviation, bound, dtype):
    values = values_of(initializer, (400, 100, 2), dtype=dtype)
    assert values.std() == pytest.approx(deviation, rel=0.01) and abs(values.mean()) < deviation / 50
    assert np.abs(values).max() > 3 * deviation if bound is None else np.abs(values).max() <= dtype(bound)


@pytest.mark.parametrize("shape", [(3, 8), (8, 3), (12, 3), (4, 1), (100_000, 3)])
def test_orthogonal_values_are_orthogonal(shape):
    values = values_of(init.Orthogonal(2), shape)
    np.testing.assert_allclose(np.linalg.svd(values, compute_uv=False), 2, rtol=1e-5)


@pytest.mark.parametrize("initializer", [init.Normal(), Shifted()])
def test_values_depend_on_seed_and_name_and_not_on_layout_or_earlier_draws(initializer):
    first = values_of(initializer, (5, 4))
    for layout in LAYOUTS:
        graphc.random.seed(0)
        nd.random.uniform()
        initializer("v", nd.zeros((5, 4)))
        init.One()("w", nd.zeros((5, 4)))
        initializer._fill("w", (array := in_layout(np.zeros((5, 4), np.float32), layout))._store)
        np.testing.assert_array_equal(array.asnumpy(), first)
    assert (values_of(initializer, (5, 4), name="v") != first).all()
    assert (values_of(initializer, (5, 4), seed=1) != first).all()


class Noisy(init.Normal):
    def _init_weight(self, name, arr):
        super()._init_weight(name, arr)
        arr += nd.random.uniform(shape=arr.shape)


def called(initializer):
    initializer("w", array := nd.zeros((2, 2)))
    return array[0]


def new_keyed_row():
    net = sym.KeyedTable("t", 2, init=init.Uniform(1))[sym.var("k")]
    return net.simple_bind(k=(1,), optimizer=graphc.optimizer.SGD(learning_rate=0)).step(k=np.array([2**40]))[0][0]


def of_a_module(again=False):
    model = graphc.mod.Module(sym.var("data") @ sym.var("w", shape=(2, 2)), label_names=None)
    model.bind([("data", (1, 2))])
    model.init_params(init.Uniform(1))
    first = model.get_params()[0]["w"][0].copy()
    model.init_params(init.Uniform(1), force_init=again)
    return model.get_params()[0]["w"][0] if again else first


UNIFORM = [-0.4607957601547241, -0.17111313343048096]


@pytest.mark.parametrize(
    ("draw", "released"),  # what version 0.2.0 draws from the seed 7
    [
        (lambda: called(init.Orthogonal()), [-1.4063900709152222, 0.14650286734104156]),
        (lambda: called(Noisy(1)), [-0.37433046102523804, 0.04397273063659668]),
        (new_keyed_row, [-0.9818460941314697, 0.361763596534729]),
        (of_a_module, UNIFORM),
        (lambda: sym.var("w", shape=(2, 2), init=init.Uniform(1)).simple_bind().arg_dict["w"][0], UNIFORM),
    ],
)
def test_each_initialization_of_a_name_draws_other_values_until_the_seed_is_set_again(draw, released):
    runs = []
    for _ in range(2):
        graphc.random.seed(7)
        runs.append([draw().asnumpy().tolist() for _ in range(3)])
    assert runs[0] == runs[1] and len(np.unique(runs[0])) == 6
    assert runs[0][0] == pytest.approx(released, rel=1e-6)


def test_forcing_an_initialization_draws_other_values():
    graphc.random.seed(7)
    assert not np.isin(of_a_module(again=True).asnumpy(), UNIFORM).any()
    layer, weights = gluon.nn.Dense(2, in_units=2), []
    for _ in range(2):
        layer.initialize(force_reinit=True)
        weights.append(layer.weight.data().asnumpy())
    assert len(np.unique(weights)) == 8


def test_going_back_in_the_random_stream_repeats_no_initialization():
    state, first = seeds.get_state(), called(init.Normal()).asnumpy()
    seeds.set_state(state)
    assert (called(init.Normal()).asnumpy() != first).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(1 << 20,), (349_527, 3), (9, 131_075)])
@pytest.mark.parametrize("scale", [0.07, 0.0, 1e-40, 1e30])
def test_a_large_uniform_parameter_has_the_bits_that_numpy_draws(scale, shape, dtype, monkeypatch):
    compiled = values_of(init.Uniform(scale), shape, dtype=dtype)
    monkeypatch.setattr("graphc.initializer._shard._COMPILED_FROM", math.inf)
    assert compiled.tobytes() == values_of(init.Uniform(scale), shape, dtype=dtype).tobytes()


def test_values_do_not_depend_on_threads_and_blocks_differ(monkeypatch):
    results = []
    for threads in "13":
        monkeypatch.setenv("GRAPHC_NUM_THREADS", threads)
        results.append(values_of(init.Uniform(), (3100, 1000)))
    np.testing.assert_array_equal(*results)
    assert len(np.unique(results[0][:, :2], axis=0)) == 3100


SPARSE_VALUE = nd.eye(1000, 300, stype="row_sparse")


@pytest.mark.parametrize("layout", ["dense", "table"])
@pytest.mark.parametrize(
    "initializer",
    [
        init.Uniform(),
        init.Xavier("gaussian"),
        init.Constant(np.arange(1000)[:, None]),
        init.Constant(np.arange(300)),
        init.Load({"w": SPARSE_VALUE}),
        init._default(),
        Shifted(),
    ],
)
def test_a_shard_gets_its_rows_of_the_whole(initializer, layout):
    whole = values_of(initializer, (1000, 300))
    for first, step in [(0, 3), (2, 3), (437, 500), (1, 1), (1000, 1001)]:
        shard = in_layout(np.zeros_like(whole[first::step]), layout)
        graphc.random.seed(0)
        initializer._fill("w", shard._store, first, step, (1000, 300))
        np.testing.assert_array_equal(shard.asnumpy(), whole[first::step])


def test_a_shard_of_a_tall_orthogonal_table_is_drawn_a_block_at_a_time():
    whole = values_of(init.Orthogonal(), (1 << 18, 16))
    shard = in_layout(np.zeros_like(whole[5::64]), "table")
    graphc.random.seed(0)
    tracemalloc.start()
    init.Orthogonal()._fill("w", shard._store, 5, 64, whole.shape)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(shard.asnumpy(), whole[5::64])
    assert peak < whole.nbytes / 2


def test_a_table_is_written_without_a_second_copy():
    table = in_layout(np.zeros((1 << 16, 64), np.float32), "table")
    before = counters.totals["allocated_bytes"]
    tracemalloc.start()
    init.Normal()("w", table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak + counters.totals["allocated_bytes"] - before < table.size and table._store.is_full()


def test_a_table_of_terabytes_takes_zeros_and_refuses_random_values():
    table = tall_table()
    with pytest.raises(graphc.OutOfMemoryError):
        init.Normal()("w", table)
    init.Zero()("w", table)
    assert table.indices.size == 0


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("a_bias", 0),
        ("a_gamma", 1),
        ("a_beta", 0),
        ("a_moving_mean", 0),
        ("a_moving_var", 1),
        ("a_weight", 5),
        ("v", 5),
    ],
)
@pytest.mark.parametrize("initializer", [init.Constant(5), Shifted()])
def test_name_rules_bind_a_blanket_initializer_and_not_a_variables_own(initializer, name, value):
    called, described = nd.full(1, 9), nd.full(1, 9)
    initializer(name, called)
    init.One()(init.InitDesc(name, {"__init__": initializer.dumps()}), described)
    assert int(called) == int(values_of(init._blanket(initializer), 1, name)[0]) == value
    assert int(described) == int(values_of(initializer, 1, name)[0]) == 5


def test_a_subclass_can_change_a_rule_and_build_on_its_base():
    class Custom(init.Constant):
        def _init_bias(self, name, arr):
            arr[:] = 7

        def _init_weight(self, name, arr):
            super()._init_weight(name, arr)
            arr[0] = 1

    assert values_of(init._blanket(Custom(3)), 2, "a_bias").tolist() == [7, 7]
    assert values_of(Custom(3), 2, "a_bias").tolist() == [1, 3]


def test_mixed_and_load_choose_by_name():
    mixed = init.Mixed(["a_", ".*"], [init.Constant(2), "one"])
    loaded = init.Load({"arg:a_bias": nd.array([4])}, default_init=mixed)
    assert [values_of(loaded, 1, name)[0] for name in ("a_bias", "a_weight", "b_weight", "b_bias")] == [4, 2, 1, 0]


@pytest.mark.parametrize(
    "initializer",
    [
        init.Zero(),
        init.Constant([1, 2]),
        init.Normal(np.float32(2)),
        init.MSRAPrelu("in"),
        init.Orthogonal(),
        Shifted(2),
    ],
)
def test_dumps_gives_back_an_equal_initializer(initializer):
    made = init.create(initializer.dumps())
    assert made == initializer and hash(made) == hash(initializer)
    assert made not in [init.One(), init.Constant([1, 3]), init.Normal(), init.MSRAPrelu(), Shifted(3)]


def test_mxnets_names_and_json_are_read():
    assert init.create("zeros") == init.Zero() and init.create("Normal", sigma=2) == init.Normal(2)
    assert init.create('["xavier", {"rnd_type": "uniform", "factor_type": "avg", "magnitude": 3}]') == init.Xavier()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: init.create("xaver"), "Did you mean 'xavier'"),
        (lambda: init.create('["normal"]'), "JSON"),
        (lambda: init.create(init.Normal), "not an initializer"),
        (lambda: init.Normal(sigam=1), "Did you mean 'sigma'"),
        (lambda: init.Normal(-1), "sigma is -1"),
        (lambda: init.Xavier("normal"), "gaussian"),
        (lambda: init.Xavier()("w", nd.zeros(3)), "two axes"),
        (lambda: init.Normal()("w", nd.zeros(3, dtype="int32")), "int32"),
        (lambda: init.Normal()("w", np.zeros(3)), "NDArray"),
        (lambda: init.Constant([1, 2])("w", nd.zeros(3)), r"w: a value of shape \(2,\)"),
        (lambda: init.Mixed(["a"], ["one"])("w", nd.zeros(3)), "no pattern"),
        (lambda: init.Load({"w": nd.zeros(1)})("w", nd.zeros(3)), "saved value"),
        (lambda: init.Load({"w1": nd.zeros(1)})("w", nd.zeros(3)), "Did you mean 'w1'"),
        (lambda: init.Initializer()("w", nd.zeros(3)), "_init_weight"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(graphc.GraphcError, match=message):
        call()
