import numpy as np
import pytest

import graphc
from graphc import nd, sym
from graphc.optimizer import SGD, AdaGrad, Adam, AdamW, Ftrl, RMSProp
from graphc.optimizer.contrib import GroupAdaGrad
from graphc.runtime.routines.keys import MOST_ROWS
from tests.support import child
from tests.support.memory import spare_addresses

EDGES = np.array([0, -1, 1, 2**63 - 1, -(2**63), 2**32, 2**33, 3 * 2**32])
START = [0.5, -1.0, 2.0]


def rows_of(table):
    return dict(zip(table.indices.tolist(), table.data.tolist(), strict=True))


def squares(table, optimizer=None):
    """Half the squared distance of each looked-up row from its target."""
    loss = sym.square(table[sym.Variable("keys")] - sym.Variable("target")) / 2
    requests = {"items": "write"}
    return loss.simple_bind(keys=(4,), target=(4, 3), optimizer=optimizer, grad_req=requests, fallback="error")


def keyed(**options):
    return sym.KeyedTable("items", 3, **{"init": graphc.init.Constant(START), **options})


def train(exe, keys):
    return exe.step(keys=keys, target=np.zeros((len(keys), 3)))


class Reference:
    """A keyed table under SGD with momentum, as dicts."""

    def __init__(self, min_count):
        self.rows, self.momenta, self.used, self.counts, self.clock, self.min_count = {}, {}, {}, {}, 0, min_count

    def read(self, keys):
        return np.array([self.rows.get(key, np.zeros(3)) for key in keys.tolist()]).reshape(-1, 3)

    def put(self, key, row, stamp):
        self.rows[key], self.used[key] = np.array(row), stamp
        self.momenta.setdefault(key, np.zeros(3))

    def step(self, keys, target):
        self.clock += 1
        for key in set(keys.tolist()) - self.rows.keys():
            self.counts[key] = (self.counts.get(key, 0) + 1) % self.min_count
            if not self.counts[key]:
                self.put(key, START, self.clock)
        errors = self.read(keys) - target
        for key in set(keys.tolist()) & self.rows.keys():
            self.momenta[key] = 0.5 * self.momenta[key] - 0.1 * errors[keys == key].sum(0)
            self.put(key, self.rows[key] + self.momenta[key], self.clock)
        return errors**2 / 2

    def drop(self, keys):
        for key in keys:
            del self.rows[key], self.momenta[key], self.used[key]

    def trim(self, most, kept):
        """Rows of equal age may go in any order, so this follows `kept`, and checks that the oldest went."""
        gone, recent = self.rows.keys() - kept, sum(used == self.clock for used in self.used.values())
        assert len(kept) == min(len(self.rows), max(most, recent))
        assert all(self.used[old] <= self.used[key] for old in gone for key in kept)
        self.drop(gone)


@pytest.mark.parametrize(("min_count", "max_rows"), [(1, None), (1, 40), (3, 25)])
@pytest.mark.slow
def test_random_calls_agree_with_a_dict(min_count, max_rows, tmp_path):
    random, optimizer = np.random.default_rng(min_count), SGD(learning_rate=0.1, momentum=0.5)
    exe = squares(keyed(min_count=min_count, max_rows=max_rows, dtype="float64"), optimizer)
    table, [state] = exe.arg_dict["items"], exe.optimizer_states["items"].values()
    pool, expected = np.concatenate([EDGES, random.integers(-(2**63), 2**63 - 1, 150)]), Reference(min_count)
    for action in random.choice(
        ["step", "separate", "predict", "assign", "evict", "reload"], 300, p=[0.45, *[0.11] * 5]
    ):
        keys = random.choice(pool, random.integers(0, 20))
        target = random.normal(size=(len(keys), 3))
        if action == "step":
            np.testing.assert_allclose(exe.step(keys=keys, target=target)[0], expected.step(keys, target))
        elif action == "separate":
            np.testing.assert_allclose(exe.forward(True, keys=keys, target=target)[0], expected.step(keys, target))
            exe.backward()
            assert exe.grad_dict["items"].indices.tolist() == sorted(set(keys.tolist()) & expected.rows.keys())
            optimizer.update("items", table, exe.grad_dict["items"], state)
        elif action == "predict":
            np.testing.assert_allclose(
                exe.forward(keys=keys, target=target)[0], (expected.read(keys) - target) ** 2 / 2
            )
        elif action == "assign":
            table[keys] = target
            for key, row in zip(keys.tolist(), target, strict=True):
                expected.put(key, row, expected.clock)
        elif action == "evict":
            idle = int(random.integers(5, 30))
            gone = [key for key, used in expected.used.items() if expected.clock - used >= idle]
            assert table.evict(idle_steps=idle) == len(gone)
            expected.drop(gone)
        else:
            nd.save(tmp_path / "table", [table, state])
            train(exe, keys)
            exe.arg_dict["items"], saved_state = nd.load(tmp_path / "table")
            saved_state.copyto(state)
        if max_rows and action in ("step", "separate", "assign"):
            expected.trim(max_rows, set(table.indices.tolist()))
        assert table.indices.tolist() == sorted(expected.rows)
        np.testing.assert_allclose(table[pool], expected.read(pool), atol=1e-12)
        np.testing.assert_allclose(state[pool], [expected.momenta.get(k, np.zeros(3)) for k in pool], atol=1e-12)


@pytest.mark.slow
def test_random_calls_stay_within_bounds_in_checked_mode(tmp_path):
    code = f"import pathlib, runpy; runpy.run_path({__file__!r})[{test_random_calls_agree_with_a_dict.__name__!r}]"
    child.run(f"{code}(3, 25, pathlib.Path({str(tmp_path)!r}))", GRAPHC_CHECK="1")


@pytest.mark.parametrize("kind", [AdaGrad, Adam, AdamW, Ftrl, RMSProp, GroupAdaGrad])
@pytest.mark.sampled(2)
def test_each_optimizer_trains_it_as_a_plain_table(kind):
    plain = sym.Variable("items", shape=(8, 3), stype="row_sparse", init=graphc.init.Constant(START))
    by_key, by_row = squares(keyed(), kind()), squares(plain, kind())
    for ids in ([0, 1, 1, 5], [2, 3, 4, 5], [6, 7, 0]):
        train(by_key, EDGES[ids]), train(by_row, ids)
    np.testing.assert_allclose(by_key.arg_dict["items"][EDGES], by_row.arg_dict["items"].asnumpy(), rtol=1e-6)


def test_a_first_value_follows_from_the_seed_the_name_and_the_key():
    def drawn(seed, keys):
        graphc.random.seed(seed)
        exe = squares(sym.KeyedTable("items", 3, init=graphc.init.Normal(2)), SGD(learning_rate=0))
        train(exe, keys)
        return exe.arg_dict["items"][np.sort(keys)].asnumpy()

    keys = np.arange(20_000) << 32
    first = drawn(1, keys)
    assert np.array_equal(first, drawn(1, keys[::-1].copy()))
    assert abs(np.corrcoef(first.ravel(), drawn(2, keys).ravel())[0, 1]) < 0.02
    np.testing.assert_allclose([first.mean(), first.std(), (abs(first) < 2).mean()], [0, 2, 0.683], atol=0.03)


def test_uniform_first_values_fill_their_range_and_columns_are_independent():
    exe = squares(sym.KeyedTable("items", 3, init=graphc.init.Uniform(2)), SGD(learning_rate=0))
    train(exe, np.arange(20_000))
    rows = exe.arg_dict["items"].data.asnumpy()
    np.testing.assert_allclose(np.quantile(rows, [0, 0.25, 0.5, 0.75, 1]), [-2, -1, 0, 1, 2], atol=0.04)
    np.testing.assert_allclose(np.corrcoef(np.hstack([rows[1:], rows[:-1]]).T), np.eye(6), atol=0.03)


def test_a_search_in_many_parts_gives_slots_in_the_order_of_the_keys_and_is_taken_back_whole():
    exe, random = squares(keyed(), SGD()), np.random.default_rng(0)
    index, pool = exe.arg_dict["items"]._store.index, random.integers(-(2**63), 2**63 - 1, 300_000)
    batches = [random.choice(pool, 100_000) for _ in range(4)]
    for keys in batches[:3]:
        train(exe, keys)
    before = index.roster()
    last_step = {key: step for step, keys in enumerate(batches[:3], 1) for key in keys.tolist()}
    assert before.keys.tolist() == list(last_step)
    assert before.stamps.tolist() == [2 * step for step in last_step.values()]
    index.words[MOST_ROWS] = len(index) + 20_000
    with pytest.raises(MemoryError):
        train(exe, batches[3])
    assert all(map(np.array_equal, index.roster(), before))
    assert np.array_equal(index.find(before.keys), before.slots)


def test_keys_with_the_same_bucket_and_tag_keep_their_own_rows():
    keys = np.arange(400_000)  # among so many, some hashes agree in their low 32 bits
    table = squares(keyed()).arg_dict["items"]
    table[keys[::2]] = keys[::2, None] + np.ones(3)
    assert np.array_equal(table[keys].asnumpy()[:, 0], np.where(keys % 2, 0, keys + 1))


def test_every_spelling_finds_the_same_rows_and_padding_gets_none():
    table, keys = keyed(), sym.Variable("keys")
    spellings = [
        sym.take(table, keys).sum(1),
        sym.Embedding(keys, table, output_dim=3).sum(1),
        sym.embedding_bag(keys, table),
        sym.dot(2 * table, sym.ones((3, 3)))[keys].sum(1),
        table[keys + 1].sum(1),
    ]
    exe = sym.Group(spellings).simple_bind(keys=(1, 2), optimizer=SGD(), table_scans="error", fallback="error")
    outputs = [out.tolist() for out in exe.step(keys=np.array([[2**64 - 2, 7]], np.uint64))]
    assert outputs == [[[1, -2, 4]]] * 3 + [[[6, 6, 6]], [[1, -2, 4]]]
    assert exe.arg_dict["items"].indices.tolist() == [-2, -1, 7, 8]

    bags = sym.embedding_bag(keys, table, mode="mean", padding_id=0).simple_bind(keys=(2, 2), optimizer=SGD())
    assert bags.step(keys=[[0, -5], [0, 0]])[0].tolist() == [START, [0, 0, 0]]
    assert bags.arg_dict["items"].indices.tolist() == [-5]


def test_a_key_with_no_row_adds_nothing_to_the_global_norm():
    exe = squares(keyed(min_count=2), SGD(learning_rate=1, clip_global_norm=1))
    exe.arg_dict["items"][9] = [3, 0, 4]
    exe.step(keys=[9, 10], target=[[0, 0, 0], [50, 50, 50]])
    np.testing.assert_allclose(exe.arg_dict["items"][[9, 10]], [[2.4, 0, 3.2], [0, 0, 0]], rtol=1e-6)


def test_a_step_that_fails_adds_counts_and_evicts_nothing():
    rows = keyed(min_count=2, max_rows=2)[sym.Variable("keys")]
    exe = sym.pick(rows, sym.cast(rows.sum(1) * 0, "int64") + sym.Variable("column", dtype="int64")).simple_bind(
        keys=(2,), column=(2,), optimizer=SGD()
    )
    for keys in ([1, 2], [1, 2], [3, 3]):
        exe.step(keys=keys, column=[0, 0])
    before = rows_of(exe.arg_dict["items"])
    with pytest.raises(IndexError, match="outside the range"):
        exe.step(keys=[3, 4], column=[0, 99])
    assert rows_of(exe.arg_dict["items"]) == before
    exe.step(keys=[4, 2], column=[0, 0])
    assert exe.arg_dict["items"].indices.tolist() == [1, 2]
    exe.step(keys=[3, 3], column=[0, 0])
    assert exe.arg_dict["items"].indices.tolist() == [2, 3]


def test_running_out_of_memory_leaves_the_table_whole():
    exe = squares(keyed(), SGD())
    table = exe.arg_dict["items"]
    table._store.index.words[MOST_ROWS] = 100
    train(exe, np.arange(10))
    before = rows_of(table)
    with pytest.raises(MemoryError, match="'items' has no room"):
        train(exe, np.arange(200))
    with pytest.raises(MemoryError, match="no room"):
        table[np.arange(200)] = 1
    assert rows_of(table) == before
    train(exe, np.arange(100))
    assert len(table) == 100


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda t, k: t[k].sum() + sym.square(t).sum(), "reads the keyed table 'items' whole"),
        (lambda t, k: sym.dot(t[k], t.T), "whole"),
        (lambda t, k: sym.Group([t[k], t * 2]), "whole"),
        (lambda t, k: t[2:5].sum() + t[k], "by row number"),
        (lambda t, k: (t + sym.KeyedTable("other", 3))[k], "combines the keyed tables"),
        (lambda t, k: t[sym.cast(k, "float32")], "cannot hold every key"),
        (lambda t, k: sym.Embedding(k, t, output_dim=3, sparse_grad=False), "has to be row_sparse"),
    ],
)
def test_what_needs_a_height_is_refused_at_bind(build, message):
    with pytest.raises(graphc.GraphcError, match=message):
        build(keyed(), sym.Variable("keys")).simple_bind(keys=(4,), optimizer=SGD())


@pytest.mark.parametrize(
    "use", [np.asarray, nd.sum, lambda t: t * 2, lambda t: t.tostype("default"), lambda t: nd.take(t, nd.array([1]))]
)
def test_the_array_cannot_be_read_whole(use):
    with pytest.raises(ValueError, match="keyed table has no height"):
        use(squares(keyed()).arg_dict["items"])


@pytest.mark.parametrize("options", [{"min_count": 0}, {"max_rows": 1.5}, {"init": "xavier"}, {"dtype": "int32"}])
def test_bad_settings_are_refused(options):
    with pytest.raises(graphc.GraphcError, match="keyed table 'items'"):
        keyed(**options)


def test_reports_leave_the_table_as_it_was():
    exe = squares(keyed(), Adam())
    train(exe, [1, 2])
    before = rows_of(exe.arg_dict["items"])
    assert "items" in str(exe.explain())
    assert " GB" not in str(exe.explain())
    exe.profile(keys=[1, 3], target=np.ones((2, 3)))
    assert rows_of(exe.arg_dict["items"]) == before
    assert exe.arg_dict["items"][3].tolist() == [0, 0, 0]
    assert not exe.fallback_report().table_scans


def test_it_trains_beside_a_table_that_lags_and_one_that_is_frozen():
    keys = sym.Variable("keys")
    lagging = sym.Variable("plain", shape=(50, 3), init=graphc.init.One())
    frozen = sym.KeyedTable("frozen", 3, grad_req="null")
    optimizer = {"items": AdaGrad(learning_rate=0.5), "*": SGD(learning_rate=0.1, wd=1, lazy_update=False)}
    exe = (keyed()[keys] + lagging[keys] + frozen[keys]).simple_bind(keys=(1,), optimizer=optimizer)
    exe.arg_dict["frozen"][4] = 10
    assert exe.step(keys=[4])[0].tolist() == [[11.5, 10, 13]]
    exe.step(keys=[5])
    np.testing.assert_allclose(exe.arg_dict["items"][4], np.subtract(START, 0.5), atol=1e-6)
    np.testing.assert_allclose(exe.arg_dict["plain"].asnumpy()[[0, 4, 5], 0], [0.81, 0.72, 0.71], rtol=1e-6)
    assert rows_of(exe.arg_dict["frozen"]) == {4: [10, 10, 10]}


def test_a_table_moves_as_it_grows_and_every_executor_that_reads_it_follows():
    exe = squares(keyed(), SGD(learning_rate=0.5, momentum=0.5))
    table = exe.arg_dict["items"]
    reader = keyed()[sym.Variable("keys")].bind(None, {"items": table, "keys": nd.array([0, 1], dtype="int64")})
    train(exe, [0])
    assert reader.forward()[0].tolist() == [[0.25, -0.5, 1], [0, 0, 0]]
    for end in (1000, 100_000):
        table[np.arange(2, end)] = np.arange(2, end)[:, None]
    train(exe, np.arange(-600_000, 2))
    assert reader.forward()[0].tolist() == [[0, 0, 0], [0.25, -0.5, 1]]  # the second step of key 0 had its momentum
    assert np.array_equal(table[np.arange(2, 100_000)].asnumpy()[:, 2], np.arange(2, 100_000))


def test_a_table_that_grows_in_the_middle_of_a_step_can_still_take_it_back():
    exe = squares(keyed(), SGD())
    index = exe.arg_dict["items"]._store.index
    train(exe, [1, 2])
    before = index.roster()
    index.begin()
    for keys in (np.arange(3), np.arange(5000)):
        index.make_room(len(keys) + 1)
        assert index.find(keys).all()
    index.undo()
    assert all(map(np.array_equal, index.roster(), before))


def grow_under_a_limit_on_addresses():
    exe = squares(keyed(), Adam())
    table = exe.arg_dict["items"]
    train(exe, [1, 2])
    before, keys = rows_of(table), np.arange(3_000_000)
    with spare_addresses(200 << 20):
        with pytest.raises(graphc.OutOfMemoryError, match="cannot reserve"):
            table[keys] = 1
        assert rows_of(table) == before
        train(exe, np.arange(1000))
        assert len(table) == 1000


@pytest.mark.slow
def test_running_out_of_addresses_leaves_the_table_whole():
    child.run(grow_under_a_limit_on_addresses)
