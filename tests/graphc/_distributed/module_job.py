"""What every rank checks of `Module` and its checkpoints. `test_module.py` runs it on 3 ranks, and then on 2."""

import shutil
import tracemalloc

import numpy as np
import pytest
import scipy.sparse

import graphc
from graphc.io import NDArrayIter
from graphc.module import Module
from graphc.runtime.process import counters
from tests.support import ranks
from tests.support.mpi_jobs import run_checks

JOINED = 12  # rows in a batch, which 1, 2 and 3 ranks share evenly
OPTIONS = {"optimizer": "sgd", "optimizer_params": {"learning_rate": 0.5, "momentum": 0.9, "wd": 0.01}}
TABLES = ("table", "wide_weight")
CHECKS = {}


def check(function):
    CHECKS[function.__name__] = function
    return function


def net(rows=ranks.ROWS):
    """One table is dense and catches up, and the other is row_sparse and starts with no rows."""
    ids, init = graphc.sym.Variable("ids"), graphc.init.Zero()
    wide = graphc.sym.Variable("wide_weight", shape=(rows, 4), stype="row_sparse", init=init)
    features = (ranks.table(rows=rows)[ids] + wide[ids]).sum(axis=1)
    return ranks.head(graphc.sym.Dropout(graphc.sym.BatchNorm(features, name="norm", eps=0.1), p=0.2, name="drop"))


def data(comm, rows=JOINED * 3 + 2, **options):
    values, size = ranks.batch(1, rows), comm.size if comm else 1
    part = {"num_parts": size, "part_index": comm.rank if comm else 0, "last_batch_handle": "keep"}
    return NDArrayIter({"ids": values["ids"] % 40}, {"label": values["label"]}, JOINED // size, **part, **options)


def module(comm, rows=ranks.ROWS):
    graphc.random.seed(3)
    return Module(net(rows), ["ids"], ["label"], comm=comm)


def trained(comm, epochs, **options):
    model = module(comm)
    model.fit(data(comm, shuffle=True), num_epoch=epochs, progress=False, **OPTIONS, **options)
    return model


def resumed(comm, prefix):
    graphc.random.seed(99)
    model = Module.load(prefix, 2, load_optimizer_states=True, comm=comm)
    model.fit(data(comm, shuffle=True), begin_epoch=2, num_epoch=3, progress=False)
    return model


def assert_same(comm, own, whole):
    ranks.assert_share(comm, ranks.state(own.executor), ranks.state(whole.executor), TABLES)


@check
def fit_score_and_predict_give_the_result_of_one_process(comm, _):
    def results(team):
        seen = []
        metric = ["auc", "acc", graphc.metric.np(lambda label, pred: float(np.median(pred)))]
        model = trained(team, 2, eval_metric=metric, batch_end_callback=lambda p: seen.append(p.eval_metric.get()[1]))
        return model, seen, [value for _, value in model.score(data(team), metric)], model.predict(data(team))

    (single, *expected, predictions), (model, *found, own) = results(None), results(comm)
    assert_same(comm, model, single)
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4)
    rows = np.concatenate([batch.index for batch in data(comm)])
    np.testing.assert_allclose(own.asnumpy(), predictions.asnumpy()[rows], rtol=1e-4)


@check
def weights_groups_and_rankings_give_the_result_of_one_process(comm, _):
    rng, metric = np.random.default_rng(0), graphc.metric
    inputs = {"ids": rng.integers(40, size=(38, 3))}
    labels = {"label": rng.integers(2, size=(38, 1)), "w": rng.random(38), "user": rng.integers(5, size=38)}
    labels["liked"] = scipy.sparse.random(38, 4, 0.4, "csr", random_state=0)

    def figures(team):
        part = {"num_parts": team.size, "part_index": team.rank} if team else {}
        source = NDArrayIter(inputs, labels, 6, **part)
        features = ranks.table()[graphc.sym.Variable("ids")].sum(axis=1)
        outputs = graphc.sym.Group([ranks.head(features), graphc.sym.BlockGrad(features, name="items")])
        graphc.random.seed(3)
        model = Module(outputs, ["ids"], ["label"], comm=team)
        model.bind(source.provide_data, source.provide_label)
        model.init_params()
        clicks = {"output_names": model.output_names[:1], "label_names": ["label"], "weighted": "w"}
        metrics = [metric.LogLoss(**clicks), metric.F1(**clicks), metric.GroupAUC("user", **clicks)]
        metrics.append(metric.NDCG(2, output_names=["items_output"], label_names=["liked"], weighted="w"))
        return [value for _, value in model.score(source, metrics)]

    np.testing.assert_allclose(figures(comm), figures(None), rtol=1e-4, equal_nan=False)


@check
def early_stopping_restores_each_ranks_rows(comm, _):
    model, rule = module(comm), graphc.callback.EarlyStopping(1, min_delta=10)
    history = model.fit(
        data(comm, shuffle=True), data(comm), num_epoch=5, early_stopping=rule, progress=False, **OPTIONS
    )
    assert (history.epochs, history.best_epoch) == ([0, 1], 0)
    assert model.score(data(comm))[0][1] == history.validation["accuracy"][0]
    np.testing.assert_allclose(
        model.predict(data(comm)).asnumpy(), trained(comm, 1).predict(data(comm)).asnumpy(), rtol=1e-4
    )


@check
def ranks_whose_iterators_end_early_go_on_with_empty_batches(comm, _):
    values, rows = ranks.batch(2, 11), 11 if comm.rank == 0 else 0

    def scored(team, rows):
        model = module(team)
        source = NDArrayIter({"ids": values["ids"][:rows]}, {"label": values["label"][:rows]}, 4)
        model.fit(source, num_epoch=2, progress=False, optimizer=graphc.optimizer.SGD(learning_rate=0.1))
        return model, model.score(source, "mse")[0][1]

    (single, expected), (model, found) = scored(None, 11), scored(comm, rows)
    assert_same(comm, model, single)
    assert found == pytest.approx(expected, rel=1e-4)


@check
def a_fault_in_one_ranks_batch_or_callback_stops_fit_on_all(comm, _):
    def fit(label, **options):
        source = NDArrayIter({"ids": np.zeros((4, 3), int)}, {"label": np.full((4, 1), label)}, 4)
        model.fit(source, num_epoch=1, progress=False, **options)

    model = module(comm)
    fit(1.0)
    before = ranks.state(model.executor)
    with pytest.raises(ValueError, match="label holds NaN"):
        fit(np.nan if comm.rank == 1 else 1.0)
    with pytest.raises(ValueError, match="head_bias has shape"):
        model.set_params({"head_weight": np.ones((1, 4)), "head_bias": np.ones(1 + comm.rank)}, allow_missing=True)
    after = ranks.state(model.executor)
    with pytest.raises(ZeroDivisionError if comm.rank == 1 else graphc.GraphcError, match="division"):
        fit(1.0, batch_end_callback=lambda _: 1 / (comm.rank - 1))
    assert all(np.array_equal(before[name], after[name]) for name in before)


@check
def a_checkpoint_is_a_file_for_each_rank_and_a_manifest(comm, folder):
    own = folder / f"saved-by-{comm.size}"
    own.mkdir(exist_ok=True)
    model = trained(comm, 2)
    model.save_checkpoint(own / "model", 2)
    model.save_checkpoint(own / "model", 2, save_optimizer_states=True)  # which removes the first one's files
    names, single = sorted(path.name.rpartition(".")[2] for path in own.iterdir()), trained(None, 2)
    assert names == ["json", "params", *(f"rank{rank}-of-{comm.size}" for rank in range(comm.size))]
    _, arg_params, aux_params = graphc.model.load_checkpoint(own / "model", 2)
    for found, expected in zip((arg_params, aux_params), single.get_params(), strict=True):
        assert found.keys() == expected.keys()
        for name in expected:
            np.testing.assert_allclose(found[name].asnumpy(), expected[name].asnumpy(), rtol=2e-4, atol=2e-5)
    stored = single.get_params()[0]["wide_weight"].indices.asnumpy()
    assert arg_params["wide_weight"].indices.asnumpy().tolist() == stored.tolist() != list(range(ranks.ROWS))


@check
def a_checkpoint_of_three_ranks_resumes_on_any_number(comm, folder):
    prefix, straight = folder / "saved-by-3" / "model", trained(None, 3)
    model, alone = resumed(comm, prefix), resumed(None, prefix)
    assert_same(comm, model, straight)
    assert_same(comm, model, alone)


@check
def a_checkpoint_of_one_process_resumes_on_several(comm, folder):
    if comm.rank == 0:
        trained(None, 2).save_checkpoint(folder / "single", 2, save_optimizer_states=True)
    comm.Barrier()
    assert_same(comm, resumed(comm, folder / "single"), trained(None, 3))


@check
def a_table_grows_by_the_rows_that_one_process_gives_it(comm, folder):
    def grown(team, prefix):
        model = module(team, ranks.ROWS + 7)
        model.bind([("ids", (4, 3))], [("label", (4, 1))])
        model.load_params(f"{prefix}.params", grow=True)
        model.init_optimizer(**OPTIONS)
        model.load_optimizer_states(f"{prefix}.states", grow=True)
        return model

    for team, prefix in ((comm, folder / "short"), (None, folder / f"short-{comm.rank}")):
        model = trained(team, 1)
        model.save_params(f"{prefix}.params")
        model.save_optimizer_states(f"{prefix}.states")
        taller = grown(comm, prefix)
        assert_same(comm, taller, grown(None, prefix))
        assert taller.get_params()[0]["table"].asnumpy()[-1].any()


@check
def lists_of_any_length_give_the_result_of_one_process(comm, _):
    rng = np.random.default_rng(0)
    records = [{"seen": rng.integers(30, size=rng.integers(1, 9)).tolist(), "label": k % 2} for k in range(25)]
    columns = {"ids": graphc.io.Keys("seen", buckets=ranks.ROWS)}

    def figures(team):
        part = slice(team.rank, None, team.size) if team else slice(None)
        source = graphc.io.FrameIter(records[part], columns, "label", JOINED // (team.size if team else 1))
        graphc.random.seed(3)
        model = Module(ranks.bag(), ["ids"], ["label"], comm=team)
        model.fit(source, num_epoch=2, progress=False, **OPTIONS)
        return model, model.score(source, "auc")[0][1], model.predict(records[part]).asnumpy()

    (single, expected, predictions), (model, found, own) = figures(None), figures(comm)
    assert_same(comm, model, single)
    assert found == pytest.approx(expected)
    np.testing.assert_allclose(own, predictions[comm.rank :: comm.size], rtol=1e-4)


@check
def the_padding_of_a_label_is_no_relevant_item(comm, _):
    rows = [{"ids": k, "held": [[1], [1, 2, 0], [0]][k % 3]} for k in range(6)][comm.rank :: comm.size]
    ids, held = (graphc.io.Numbers(name, dtype="int64") for name in ("ids", "held"))
    source = graphc.io.FrameIter(rows, {"ids": ids}, held, 1)
    model = Module(ranks.table()[graphc.sym.var("ids")], ["ids"], None, comm=comm)
    model.bind(source.provide_data, for_training=False)
    model.set_params({"table": np.tile([0.5, 0.75, 0.25, 0], (ranks.ROWS, 1))})
    assert model.score(source, "recall@1")[0][1] == pytest.approx((1 + 1 / 3 + 0) / 3)


@check
def callbacks_and_single_files_save_whole_tables(comm, folder):
    model, other = (
        trained(comm, 1, epoch_end_callback=graphc.callback.do_checkpoint(folder / "called")),
        trained(comm, 0),
    )
    model.save_params(folder / "own.params")
    model.save_optimizer_states(folder / "own.states")
    other.load_params(folder / "own.params")
    other.load_optimizer_states(folder / "own.states")
    served = Module.load(folder / "called", 1, data_names=["ids"], comm=comm)
    predictions = [m.predict(data(comm)).asnumpy() for m in (model, served)]
    np.testing.assert_equal(ranks.state(other.executor), ranks.state(model.executor))
    np.testing.assert_allclose(*predictions, rtol=1e-5)
    assert graphc.nd.load(folder / "called-0001.params")["arg:table"].shape == (ranks.ROWS, 4)
    assert served.get_params()[0]["table"].shape == (len(range(comm.rank, ranks.ROWS, comm.size)), 4)


@check
def copies_of_a_ranks_parameters_save_whole_tables(comm, folder):
    model = trained(comm, 1)
    best = {name: array.copy() for name, array in model.get_params()[0].items()}
    graphc.model.save_checkpoint(folder / "best", 1, model.symbol, best, {})
    table = graphc.model.load_params(folder / "best", 1)[0]["table"].asnumpy()
    assert table.shape == (ranks.ROWS, 4)
    np.testing.assert_equal(table[comm.rank :: comm.size], best["table"].asnumpy())


@check
def an_unrelated_array_with_a_split_tables_name_and_shape_is_saved_by_one_rank(comm, folder):
    model = trained(comm, 0)
    own, prefix = model.get_params()[0]["table"], folder / f"local-{comm.size}"
    if comm.rank == 0:
        local = graphc.sym.Variable("table", shape=own.shape)
        graphc.model.save_checkpoint(prefix, 1, local, {"table": graphc.nd.ones(own.shape)})
        assert sorted(path.suffix for path in folder.glob(f"{prefix.name}-*")) == [".json", ".params"]
        np.testing.assert_equal(graphc.model.load_params(prefix, 1)[0]["table"].asnumpy(), np.ones(own.shape))
    with pytest.raises(ValueError, match="one rank's rows"):
        graphc.model.save_checkpoint(prefix, 2, model.symbol, {"table": own.asnumpy()})


@check
def weights_csr_labels_and_a_nan_feature_mean_what_they_do_in_one_process(comm, _):
    x, y = np.linspace(-1, 1, 24).reshape(12, 2), scipy.sparse.csr_matrix(np.arange(24.0).reshape(12, 2) % 3 // 2)

    def fitted(team, x):
        graphc.random.seed(3)
        scores = graphc.sym.FullyConnected(graphc.sym.var("data"), num_hidden=2, name="fc")
        net = graphc.sym.LogisticRegressionOutput(scores, graphc.sym.var("y"), weight=graphc.sym.var("w"))
        model, parts = Module(net, comm=team), {"num_parts": team.size, "part_index": team.rank} if team else {}
        source = NDArrayIter(x, {"y": y, "w": np.arange(12.0)}, JOINED // parts.get("num_parts", 1), **parts)
        model.fit(source, num_epoch=1, progress=False)
        return [*model.get_params()[0]["fc_weight"].asnumpy().ravel(), model.score(source, "auc")[0][1]]

    np.testing.assert_allclose(fitted(comm, x), fitted(None, x), rtol=1e-4)
    x[11, 0] = np.nan
    with pytest.raises(ValueError, match="data holds NaN .* row 11 of the data"):
        fitted(comm, x)


@check
def ranks_with_different_seeds_train_on_each_row_once(comm, _):
    model, seen = module(comm), []
    graphc.random.seed(comm.rank)
    model.fit(
        data(comm, shuffle=True),
        num_epoch=1,
        progress=False,
        batch_end_callback=lambda p: seen.extend(p.locals["data_batch"].index),
    )
    assert sorted(np.concatenate(comm.allgather(seen))) == list(range(JOINED * 3 + 2))


@check
def a_failed_save_or_a_damaged_checkpoint_raises_on_all(comm, folder):
    own = folder / f"damaged-{comm.size}"
    own.mkdir(exist_ok=True)
    model = trained(comm, 0)
    model.save_checkpoint(own / "model", 1)
    before = {path: path.read_bytes() for path in own.iterdir()}
    with pytest.raises(graphc.GraphcError, match="cannot write"):
        model.save_checkpoint(own / "absent" / "model" if comm.rank == 1 else own / "model", 1)
    comm.Barrier()
    after = {path: path.read_bytes() for path in own.iterdir()}
    with pytest.raises(ValueError, match="without the states"):
        Module.load(own / "model", 1, load_optimizer_states=True, comm=comm)
    first, second = sorted(own.glob("*.rank*"))[:2]
    damages = [
        (lambda: second.write_bytes(before[second][:-8]), "cut short"),
        (lambda: shutil.copy(first, second), "another rank"),
        (second.unlink, "cannot read"),
    ]
    for damage, words in damages:
        comm.Barrier()
        if comm.rank == 0:
            damage()
        comm.Barrier()
        with pytest.raises(graphc.GraphcError, match=words):
            Module.load(own / "model", 1, comm=comm)
    assert after == before


@check
def no_rank_holds_a_whole_table_while_it_initialises_saves_or_loads(comm, folder):
    rows, prefix = 3_000_000, folder / "large"
    whole, shapes = rows * 16, ([("ids", (4, 3))], [("label", (4, 1))])

    def allocated(action):
        before = counters.totals["allocated_bytes"]
        tracemalloc.start()
        action()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return counters.totals["allocated_bytes"] - before, peak

    def initialise():
        model.bind(*shapes)
        model.init_params()

    model = module(comm, rows)
    costs = [allocated(initialise), allocated(lambda: model.save_checkpoint(prefix, 1))]
    pair = comm.Split(comm.rank // 2)  # of three ranks, two load it together and one alone
    loaded = Module.load(prefix, 1, comm=pair)
    peak = allocated(lambda: loaded.bind(*shapes))[1]
    own, shard = model.get_params()[0]["table"].asnumpy(), loaded.get_params()[0]["table"].asnumpy()
    assert costs[0][0] < 3.1 * whole / comm.size, costs  # two tables, and the zeros that one is set to
    assert max(costs[0][1], costs[1][1], peak) < whole / 2, (costs, peak)
    assert shard.shape == (rows // pair.size, 4)
    both = np.intersect1d(np.arange(comm.rank, rows, comm.size), np.arange(pair.rank, rows, pair.size))
    assert len(both) and np.array_equal(own[both // comm.size], shard[both // pair.size])


if __name__ == "__main__":
    run_checks(CHECKS)
