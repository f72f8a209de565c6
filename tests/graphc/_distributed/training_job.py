"""What every rank checks of steps and predictions. `test_training.py` runs it."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest import mock

import numpy as np
import pytest

import graphc
from graphc import autograd, gluon, sym
from graphc import optimizer as opt
from graphc._distributed import team as teams
from graphc.passes.ir import costs, dims
from graphc.passes.optimize.skipping import subsets
from tests.support import ranks
from tests.support.mpi_jobs import run_checks
from tests.support.ranks import assert_same_as_one_process, bag, bound, factorization_machine, head, table
from tests.support.sequence_models import SUMMARIES

ids, others, label = sym.Variable("ids"), sym.Variable("others"), sym.Variable("label")
x = sym.Variable("x", stype="csr")
adagrad = partial(opt.AdaGrad, learning_rate=0.1, eps=1e-3)
lazy_decay = partial(opt.SGD, learning_rate=0.1, momentum=0.9, wd=0.1, lazy_update=True)
CHECKS = {}


def check(function):
    CHECKS[function.__name__] = function
    return function


def same(name, net, optimizer=adagrad, tables=("table",), **options):
    CHECKS[f"same_as_one_process_{name}"] = lambda comm, _: assert_same_as_one_process(
        comm, net, optimizer, tables, **options
    )


def features():
    return table()[ids].sum(axis=1)


def score():
    return sym.FullyConnected(features(), num_hidden=1, name="head")


def weight(name, shape):
    return sym.Variable(name, shape=shape, init=graphc.init.Normal(0.5))


sparse = {"stype": "row_sparse"}
same("sgd", bag(), partial(opt.SGD, learning_rate=0.1))
same("sgd_catching_up", bag(), partial(opt.SGD, learning_rate=0.1, momentum=0.9, wd=0.05))
same("sgd_catching_up_sparse", bag(**sparse), partial(opt.SGD, learning_rate=0.1, wd=0.05, lazy_update=False))
same("sgd_lazy", bag(**sparse), lazy_decay)
same("group_adagrad", bag(), partial(opt.contrib.GroupAdaGrad, learning_rate=0.1))
same("rmsprop", bag(**sparse), partial(opt.RMSProp, learning_rate=0.01, centered=True, epsilon=1e-3))
same("adam_sweeping", bag(), partial(opt.Adam, learning_rate=0.05, epsilon=1e-3), fallback="ignore")
same("adamw", bag(**sparse), partial(opt.AdamW, learning_rate=0.05, epsilon=1e-3))
same("ftrl", bag(**sparse), opt.Ftrl)
same("parts", bag(**sparse), lambda: {"table": opt.Ftrl(), "head_b*": lazy_decay(), "*": adagrad()})
same("global_norm", bag(), partial(opt.SGD, learning_rate=0.5, clip_global_norm=0.7))
same("float64", bag(dtype="float64"), partial(opt.SGD, learning_rate=0.5, clip_gradient=0.1))
same("factorization_machine", factorization_machine(), tables=("w", "v"))
same(
    "sparse_factorization_machine", factorization_machine(**sparse), partial(lazy_decay, clip_global_norm=1), ("w", "v")
)
same("fewer_rows_than_ranks", bag(rows=2), rows=2)
same("two_lookups", head(table()[ids].sum(axis=1) * table()[others].sum(axis=1)), lazy_decay)
same("lookup_without_gradient", head(features() * sym.stop_gradient(table()[others].sum(axis=1))), lazy_decay)
same("two_tables", head(features() * table("second")[others].max(axis=1)), tables=("table", "second"))
same(
    "frozen_table",
    head(features() + table("frozen", grad_req="null", **sparse)[ids].sum(axis=1)),
    tables=("table", "frozen"),
)
same("transformed_table", head(sym.dot(sym.tanh(table()), table("mix", rows=4))[ids].sum(axis=1)))
same("row_norms", head(sym.dot(x, sym.square(table(**sparse)).sum(axis=1, keepdims=True))))
same("columns_of_a_table", head(sym.concat(*(half[ids].sum(axis=1) for half in table().split(2, axis=1)), dim=1)))
same("joined_tables", head(sym.concat(table(), table("second"), dim=1)[ids].sum(axis=1)), tables=("table", "second"))
same("fields", head(sym.concat(table()[ids[:, 0]], table("second")[ids[:, 1]], dim=1)), tables=("table", "second"))
same(
    "fields_of_unlike_tables",
    head(sym.concat(table(width=40)[ids[:, 0]], table("b", 1)[ids[:, 1]], table("c", 3)[others[:, 0]], dim=1)),
    tables=("table", "b", "c"),
)
same("vector_table", head(sym.Variable("table", shape=(ranks.ROWS,))[ids]))
same("ragged_bags", head(sym.embedding_bag(x, table(), mode="mean")), lazy_decay)
same(
    "chained_tables",
    head(table("second")[table()[ids].argmax(axis=2)].sum(axis=1) + features()),
    tables=("table", "second"),
)
same("padding", head(sym.embedding_bag(sym.Variable("padded"), table(), mode="mean", padding_id=-1)), lazy_decay)
for name, summary in SUMMARIES.items():
    same(f"sequence_{name}", head(summary(ids, (sym.Variable("padded") >= 0).sum(axis=1), table(), weight)))
same("mean_loss", sym.MakeLoss(sym.square(score() - label).mean()), partial(opt.SGD, learning_rate=0.05))
same("nonlinear_loss", sym.MakeLoss(sym.sqrt(sym.square(score() - label).sum() + 1) + score().max()))
same("batch_norm", head(sym.BatchNorm(features(), name="norm", fix_gamma=False, eps=0.1)))
same("dropout", head(sym.Dropout(features(), p=0.4)))
same("dropout_along_another_axis", head(sym.Dropout(features().T, p=0.3).T))
same("softmax_over_the_batch", head(sym.softmax(features(), axis=0)))
same("dense_table", bag(grad_stype="default"), tables=())
same(
    "valid_normalization",
    sym.SoftmaxOutput(
        sym.FullyConnected(features(), num_hidden=3), sym.Variable("classes"), use_ignore=True, normalization="valid"
    ),
)
same(
    "regularisers",
    sym.Group([bag(), sym.MakeLoss(sym.square(sym.Variable("head_weight")).sum() + sym.square(table()[[1, 2]]).sum())]),
    partial(opt.SGD, learning_rate=0.05),
)
same(
    "table_outside_the_batch",
    sym.Group([bag(), sym.MakeLoss(table("second")[[1, 2, 1]].sum()), sym.stop_gradient(table("idle", **sparse)[ids])]),
    lazy_decay,
    ("table", "second", "idle"),
)
same(
    "centred_sparse_batch",
    head((x - x.mean(axis=0)) @ table(grad_stype="default") + x.argmax(axis=1, keepdims=True) / 50),
    tables=(),
    fallback="error",
)
same("csr_gradient", head(x), lazy_decay, (), fallback="ignore")


def saving(name, net, rewrite):
    """These models are so small that a rewrite pays only at prices of zero."""

    def run(comm, _):
        with mock.patch.multiple(costs, GATHER=0, MOVE=0, TASK=0), mock.patch.object(subsets, "_FEWEST_STEPS", 2):
            applied = {record.rewrite for record in bound(net, lazy_decay(), comm).explain().rewrites}
            assert_same_as_one_process(comm, net, lazy_decay, ("table",))
        assert rewrite in applied

    CHECKS[f"ranks_save_work_by_{name}"] = run


def layer(x, name, width=4):
    return sym.tanh(sym.dot(x, weight(name, (width, 32))))


steps, kept = table()[ids], sym.expand_dims(sym.Variable("padded") >= 0, 2)
target = sym.broadcast_like(table()[others[:, :1]], steps)
deep = sym.dot(layer(steps, "up"), weight("down", (32, 4)))
saving("masks", head((deep * kept).sum(axis=1)), "skip_positions")
saving("masks_and_dropout", head((sym.Dropout(deep, p=0.3) * kept).sum(axis=1)), "skip_positions")
saving("the_last_step", head(deep[:, -1]), "skip_positions")
saving(
    "splitting", head(layer(sym.concat(steps, target, steps - target, dim=2), "up", 12).sum(axis=1)), "split_product"
)
saving("merging", head(layer(pooled := features(), "left") * layer(pooled, "right")), "merge_sibling_layers")


def scores():
    """Of each example's user with each example's item."""
    item = sym.FullyConnected(table("second")[others].sum(axis=1), num_hidden=4, name="tower")
    return sym.tanh(features()) @ item.T


def own_item_loss(pairs):
    return -sym.pick(sym.log_softmax(pairs), sym.contrib.arange_like(pairs, axis=0))


def paired(name, loss, tables=("table",), **options):
    same(f"pairing_{name}", loss, partial(opt.SGD, learning_rate=0.02), tables, **options)


two = ("table", "second")
paired("two_towers", sym.MakeLoss(own_item_loss(scores())), two, fallback="error")
pairs = scores()
paired(
    "both_ways",
    sym.Group([sym.MakeLoss((own_item_loss(pairs) + own_item_loss(pairs.T)).mean()), sym.stop_gradient(pairs.T)]),
    two,
    fallback="error",
)
paired(
    "by_broadcasting",
    sym.MakeLoss(sym.logsumexp((score() - score().T) * (label > label.T), axis=0) + (score() * score().T).max(axis=1)),
)
paired("sparse_examples", head(sym.dot(sym.dot(x, x.T), features())), fallback="ignore")
paired(
    "by_place",
    sym.MakeLoss(
        sym.tanh(sym.cumsum(features(), axis=0) * features()[::-1] * features()[[0]]).sum(axis=1)
        + sym.tanh(sym.sort(features(), axis=0).T.reshape((-1,))).mean()
        + sym.tanh(sym.concat(features(), features() * 2, dim=0)[1:] @ features().T).mean(axis=0)
    ),
)


@check
def two_towers_gather_one_tower_and_never_the_scores(comm, _):
    main = bound(sym.MakeLoss(own_item_loss(scores())), adagrad(), comm)._function.main
    summed = [dims.concrete(b.shape) for e in main.exchanges if e.label == "sums" for b in e.reads]
    examples = 4 * comm.size
    assert [sorted(shape) for shape in summed if examples in shape] == [[4, examples]] * 2, summed  # and its gradient


@check
def an_output_of_the_joined_length_follows_the_other_ranks(comm, _):
    net = features()[1:]
    exe, single = bound(net, None, comm), bound(net, None)
    for sizes in ([2, 5, 1], [2, 3, 1]):
        joined, part, _ = ranks.feeds(net, comm, 0, sizes[: comm.size])
        np.testing.assert_allclose(exe.forward(**part)[0].asnumpy(), single.forward(**joined)[0].asnumpy(), strict=True)


@check
def batch_norm_survives_a_step_with_no_examples(comm, _):
    sizes = [[2, 3, 1][: comm.size], [0] * comm.size, [1, 0, 4][: comm.size]]
    assert_same_as_one_process(comm, head(sym.BatchNorm(features(), eps=0.1)), adagrad, ["table"], sizes=sizes)


@check
def absent_rows_of_a_table_stay_absent_to_operators_on_stored_values(comm, _):
    empty = sym.Variable("table", shape=(ranks.ROWS, 4), init=graphc.init.Zero(), **sparse)
    shifted = sym.sparse.scatter_add(empty, 1.0)
    assert_same_as_one_process(comm, head((shifted + empty)[ids].sum(axis=1)), adagrad, ["table"])


@check
def bad_input_on_one_rank_raises_on_all_and_writes_nothing(comm, _):
    net = sym.Group([bag(), sym.one_hot(others, depth=ranks.ROWS)])
    exe, reference = bound(net, adagrad(), comm), bound(net, adagrad())
    joined, good, _ = ranks.feeds(net, comm, 0, [4] * comm.size)
    exe.step(**good)
    before, last = ranks.state(exe), comm.size - 1
    faults = [
        ({"ids": np.full((4, 3), ranks.ROWS)}, IndexError, "outside the range"),
        ({"others": np.full((4, 2), -1)}, IndexError, "outside the range"),
        ({"ids": np.full((4, 3), 0.5)}, IndexError, "0.5"),
        ({"ids": np.zeros((4, 2), int)}, ValueError, "has shape"),
        ({"label": np.zeros((5, 1))}, ValueError, "do not fit"),
        ({"lable": np.zeros((4, 1))}, graphc.GraphcError, "lable"),
        ({"head_bias": np.zeros(1)}, ValueError, "no part of the batch"),
    ]
    for change, kind, words in faults:
        for call in (exe.step, exe.forward) if "label" not in change else (exe.step,):
            with pytest.raises(kind, match=words) as raised:
                call(**(good | change if comm.rank == last else good))
            assert (f"on rank {last}" in str(raised.value)) == (comm.rank != last)
    after = ranks.state(exe)
    exe.step(**good)
    assert all(np.array_equal(before[name], after[name]) for name in before)
    reference.step(**joined)
    reference.step(**joined)
    ranks.assert_share(comm, ranks.state(exe), ranks.state(reference), ["table"])


@check
def an_axis_bound_as_none_takes_any_length_that_the_ranks_agree_on(comm, _):
    rows = table()[ids]
    net = sym.Group([head(rows.mean(axis=1)), sym.MakeLoss(sym.square(rows - rows.mean(axis=0)).mean(axis=(0, 2)))])

    def trained(team):
        graphc.random.seed(7)
        exe = net.simple_bind(optimizer=adagrad(), comm=team, ids=(4, None), label=(4, 1))
        rng = np.random.default_rng(0)
        for width, rows in ((5, 7), (1, 1), (40, 9), (2, 6)):
            own = slice(team.rank, None, team.size) if team else slice(None)
            exe.step(ids=rng.integers(ranks.ROWS, size=(rows, width))[own], label=rng.random((rows, 1))[own])
        return exe

    exe, single = trained(comm), trained(None)
    with pytest.raises(graphc.ShapeError, match=r"axis 1 of 'ids' has the lengths \[2, 3"):
        exe.step(ids=np.ones((4, 2 + comm.rank), int), label=np.ones((4, 1)))
    ranks.assert_share(comm, ranks.state(exe), ranks.state(single), ["table"])


@check
def a_step_that_is_not_finite_on_one_rank_is_skipped_on_all(comm, _):
    optimizers = [opt.SGD(learning_rate=0.1, momentum=0.9, not_finite="skip") for _ in "ab"]
    exe, single = bound(bag(), optimizers[0], comm), bound(bag(), optimizers[1])
    for seed in range(3):
        joined, part, _ = ranks.feeds(bag(), comm, seed, [4] * comm.size)
        joined["label"][-1] = np.nan if seed == 1 else 1  # the last rank's part is a view of it
        exe.step(**part), single.step(**joined)
    assert [(its.num_skipped, its.num_update) for its in optimizers] == [(1, 2)] * 2
    ranks.assert_share(comm, ranks.state(exe), ranks.state(single), ["table"])


def block(seed=7):
    graphc.random.seed(seed)
    net = gluon.nn.HybridSequential(prefix="net_")
    net.add(gluon.nn.Embedding(ranks.ROWS, 4, sparse_grad=True, prefix="table_"), gluon.nn.Dense(1, prefix="head_"))
    net.initialize()
    return net


def backward(net, ids, label):
    with autograd.record():
        loss = gluon.loss.L2Loss()(net(graphc.nd.array(ids, dtype="int64")), graphc.nd.array(label))
    loss.backward()


@check
def a_trainer_on_ranks_equals_one_with_the_joined_batch(comm, _):
    def trained(team):
        net = block()
        trainer = gluon.Trainer(net.collect_params(), lazy_decay(clip_global_norm=0.3), comm=team)
        for seed, sizes in enumerate(ranks.splits(comm.size)):
            feed = ranks.feeds(bag(), comm, seed, sizes)[team is not None]
            if rows := len(feed["ids"]):
                backward(net, **feed)
            trainer.step(rows, ignore_stale_grad=True) if rows or team else None
        return {name: param.data().asnumpy() for name, param in net.collect_params().items()}

    found = trained(comm)
    np.testing.assert_equal(comm.allgather(found), [found] * comm.size)
    ranks.assert_share(comm, found, trained(None), ())


@check
def a_trainer_refuses_on_all_ranks_what_would_make_them_drift_apart(comm, _):
    def step(net, rate=0.1, **change):
        trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": rate}, comm=comm)
        backward(net, **(ranks.feeds(bag(), comm, 0, [4] * comm.size)[1] | change))
        trainer.step(4)

    net = block()
    before = net[0].weight.data().asnumpy()
    with pytest.raises(ValueError, match="checksum of table_weight"):
        step(block(comm.rank))
    with pytest.raises(ValueError, match="the optimizer's lr"):
        step(net, 0.1 + comm.rank)
    with pytest.raises(IndexError, match="outside the range"):
        step(net, ids=np.full((4, 3), ranks.ROWS * comm.rank))
    np.testing.assert_equal(net[0].weight.data().asnumpy(), before)
    with pytest.raises(NotImplementedError, match="is a keyed table"):
        gluon.Trainer(gluon.nn.KeyedEmbedding(4).collect_params(), "sgd", comm=comm)


@check
def ranks_that_make_different_calls_all_raise(comm, _):
    exe, (_, feed, _) = bound(bag(), adagrad(), comm), ranks.feeds(bag(), comm, 0, [4] * comm.size)
    with pytest.raises(ValueError, match="not making the same call"):
        (exe.forward if comm.rank else exe.step)(**feed)
    with pytest.raises(ValueError, match="have different models: table"):
        bound(bag(width=4 + comm.rank), adagrad(), comm)
    with pytest.raises(ValueError, match="the optimizer's eps"):
        bound(bag(), adagrad(eps=1 + comm.rank), comm)
    exe._function.training.optimizers[0].rescale_grad = 1 / (1 + comm.rank)
    with pytest.raises(ValueError, match="rescale_grad differs"):
        exe.step(**feed)
    with pytest.raises(ValueError, match="grad_req"):
        bound(bag(), adagrad(), comm, grad_req="wirte" if comm.rank else "write")


@check
def ranks_that_step_different_models_all_raise(comm, _):
    both, (_, feed, _) = [bound(bag(), adagrad(), comm) for _ in "ab"], ranks.feeds(bag(), comm, 0, [4] * comm.size)
    with pytest.raises(ValueError, match=r"not making the same call.*comm\.Dup"):
        both[comm.rank > 0].step(**feed)


@check
def threads_on_one_communicator_take_each_step_whole_or_are_refused(comm, _):
    def train(exe, net, seeds):
        taken = []
        for seed in seeds:
            try:
                exe.step(**ranks.feeds(net, comm, seed, [4] * comm.size)[1])
                taken.append(seed)
            except graphc.InvalidValueError as error:
                assert "not making the same call" in str(error)
        return taken

    nets = [bag(), bag(width=6)]
    executors = [bound(net, adagrad(), comm) for net in nets]
    with ThreadPoolExecutor(2) as threads:
        taken = list(threads.map(train, executors, nets, [[0] * 30] * 2))
    assert comm.allgather(taken) == [taken] * comm.size
    for exe, net, seeds in zip(executors, nets, taken, strict=True):
        alone = bound(net, adagrad(), comm)
        assert train(alone, net, seeds) == seeds
        np.testing.assert_equal(ranks.state(exe), ranks.state(alone))


@check
def what_needs_a_whole_table_or_fixes_the_batch_is_refused_at_bind(comm, _):
    def penalised(penalty, **settings):
        return sym.Group([bag(**settings), sym.MakeLoss(penalty(sym.Variable("table")).sum())])

    refused = [
        (penalised(sym.square, **sparse), "needs all of 'table'"),
        (penalised(sym.exp, **sparse), "needs all of"),
        (penalised(sym.square, grad_stype="row_sparse"), "needs all of 'table'"),
        (sym.Group([bag(), sym.stop_gradient(table()).sum()]), "needs all of 'table'"),
        (head(table()[table()[ids].argmax(axis=2)].sum(axis=1)), "computed from its own rows"),
        (sym.MakeLoss(features().reshape((4, 2, 2))), "fixes the first dimension of 'ids'"),
    ]
    for net, words in refused:
        with pytest.raises(NotImplementedError, match=words):
            bound(net, adagrad(), comm, fallback="ignore")
    with pytest.raises(NotImplementedError, match="'add'"):
        bound(bag(), adagrad(), comm, grad_req="add")
    with pytest.raises(NotImplementedError, match="Use step"):
        bound(bag(), adagrad(), comm).backward()
    with pytest.raises(TypeError, match="expected a communicator"):
        bound(bag(), adagrad(), "world")


@check
def prediction_needs_no_optimizer_and_no_label(comm, _):
    single, exe = bound(bag(), None), bound(bag(), None, comm)
    assert exe.outputs[0].shape == (4, 1)
    values = {"table": np.arange(200).reshape(50, 4) / 200, "head_weight": np.ones((1, 4))}
    single.copy_params_from(values)
    exe.copy_params_from(values)
    joined, part, own = ranks.feeds(bag(), comm, 0, [5, 0, 2][: comm.size])
    found = exe.forward(ids=part["ids"])[0].asnumpy()
    assert exe.arg_dict["table"].shape == (len(range(comm.rank, 50, comm.size)), 4)
    np.testing.assert_allclose(found, single.forward(ids=joined["ids"])[0].asnumpy()[own], rtol=1e-5)


@check
def a_step_sends_each_distinct_id_once_whatever_the_table(comm, _):
    def sent(rows, distinct):
        exe = bound(bag(rows=rows), adagrad(), comm)
        foreign = np.arange(distinct) * comm.size + (comm.rank + 1) % comm.size
        team = exe._function.team
        before = team.sent
        exe.step(ids=np.resize(foreign, (8, 3)), label=np.ones((8, 1), np.float32))
        return team.sent - before

    few, more, larger = sent(100, 2), sent(100, 12), sent(100_000, 12)
    assert more - few == 10 * (8 + 16 + 16)  # the id, its gradient, and a row for the rank that asks this one
    assert larger == more


class Narrow:
    """A communicator that refuses counts and displacements above `longest`, as Open MPI does from 2**31."""

    def __init__(self, comm, longest):
        self.comm, self.longest, self.used = comm, longest, Counter()

    def __getattr__(self, name):
        def call(*arguments):
            self.used[name] += 1
            if name == "Alltoallv":
                assert all(np.max(layout) <= self.longest for _, layout in arguments)
            assert all(a.size <= self.longest for a in arguments if isinstance(a, np.ndarray))
            return getattr(self.comm, name)(*arguments)

        return call


@check
def what_is_too_long_for_mpi_goes_in_pieces(comm, _):
    team, hidden = teams.Team.of(comm), sym.FullyConnected(features(), num_hidden=10, name="hidden")
    narrow = Narrow(team.comm, 12)
    with mock.patch.object(teams, "LONGEST", 12), mock.patch.object(team, "comm", narrow):
        net = head(hidden - hidden.max(axis=0, keepdims=True))
        assert_same_as_one_process(comm, net, partial(opt.SGD, learning_rate=0.1), ("table",))
    assert {"Isend", "Alltoallv", "Allreduce", "Bcast"} <= narrow.used.keys()


@check
def tables_with_the_same_ids_share_exchanges_and_dense_gradients_one_sum(comm, _):
    fm = bound(factorization_machine(), adagrad(), comm)._function.main
    deep = bound(head(sym.FullyConnected(features(), num_hidden=3)), adagrad(clip_global_norm=1), comm)._function.main
    for compiled in (fm, deep):
        assert [e.label for e in compiled.exchanges] == ["ids", "rows", "gradients", "sums"]


def calls_to_mpi(comm, net, **feed):
    """In a step after the first."""
    exe = net.simple_bind(optimizer=adagrad(), comm=comm, **{name: value.shape for name, value in feed.items()})
    exe.step(**feed)
    team = teams.Team.of(comm)
    with mock.patch.object(team, "comm", Narrow(team.comm, teams.LONGEST)) as counted:
        exe.step(**feed)
    return counted.used


@check
def twenty_six_tables_take_as_many_exchanges_as_one(comm, _):
    def calls(count):
        net = head(sym.concat(*(table(f"table{k}")[ids[:, k]] for k in range(count)), dim=1))
        return calls_to_mpi(comm, net, ids=np.arange(4 * count).reshape(4, count) % 50, label=np.ones((4, 1), "f"))

    assert calls(26) == calls(1) == {"Alltoall": 5, "Allgather": 1, "Alltoallv": 3, "Allreduce": 1}


@check
def a_rank_that_is_alone_runs_the_program_of_one_process(comm, _):
    def kinds(exe):
        return [[type(task) for task in wave] for wave in exe._function.main.program.phases["step"]]

    alone, feed = comm.Split(comm.rank), ranks.batch(0, 4)
    for net, tables in ((bag(), ["table"]), (factorization_machine(), ["w", "v"])):
        assert_same_as_one_process(alone, net, adagrad, tables)
        assert kinds(bound(net, adagrad(), alone)) == kinds(bound(net, adagrad()))
    assert not calls_to_mpi(alone, bag(), ids=feed["ids"], label=feed["label"])
    with pytest.raises(NotImplementedError, match="needs all of 'table'"):
        bound(sym.Group([bag(), sym.stop_gradient(table()).sum()]), adagrad(), alone)


@check
def the_gradients_of_a_route_are_made_by_one_kernel(comm, _):
    tasks = bound(factorization_machine(**sparse), adagrad(), comm)._function.main.program.tasks()
    assert sum(any(b.name.endswith("senders") for b in task.reads) for task in tasks) == 1


@check
def a_replicated_sparse_gradient_is_reported_and_its_remedy_works(comm, _):
    [record] = bound(head(x), adagrad(), comm, fallback="ignore").fallback_report()
    by_rows = bound(sym.LogisticRegressionOutput(sym.dot(x, table(width=1)), label), adagrad(), comm)
    assert (record.nbytes, record.node) == (4 * ranks.ROWS, "head")
    assert "ids along the rows" in record.remedy
    assert not by_rows.fallback_report()


@check
def explain_shows_what_is_split_and_the_bytes_exchanged(comm, _):
    unbound = bag().explain(optimizer=adagrad(), comm=comm, ids=(4, 3), label=(4, 1))
    found, n = bound(bag(), adagrad(), comm).explain(), comm.size
    records = {r.parameter: (r.placement, r.nbytes_per_rank, r.nbytes_exchanged) for r in found.sharding}
    assert records["table"] == ("split", 16 * len(range(comm.rank, 50, n)), 12 * (8 + 16 + 16) * (n - 1) // n)
    assert records["head_weight"] == ("replicated", 16, 32 * (n - 1) // n)
    assert unbound.sharding == found.sharding
    assert all("replicated" in text for text in (str(found), found.to_json(), found.to_html()))


if __name__ == "__main__":
    run_checks(CHECKS)
