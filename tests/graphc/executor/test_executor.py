import copy
import pickle
import sys

import numpy as np
import pytest
import scipy.sparse

import graphc
from graphc import nd, sym
from graphc.runtime.process import counters
from tests.support import click_model as model
from tests.support.click_model import assert_close, batch

pytestmark = pytest.mark.generated


def differentiate(exe, feed):
    exe.forward(is_train=True, **feed)
    exe.backward()
    return model.reference(**model.weights(exe), **feed)[1]


def wanted(exe):
    return {name for name, grad in exe.grad_dict.items() if grad is not None}


def csr_with(**parts):
    matrix = scipy.sparse.csr_matrix(np.eye(2, 3, dtype="float32"))
    for name, values in parts.items():
        setattr(matrix, name, np.array(values, "int32"))
    return matrix


class TestErrors:
    @pytest.mark.parametrize(
        ("change", "kind", "words"),
        [
            ({"ids": np.zeros((6, 4), int)}, ValueError, r"ids has shape \(6, 4\).*\(6, 3\)"),
            ({"label": np.zeros(6)}, ValueError, r"label has shape \(6,\).*\(6, 1\)"),
            ({"label": np.zeros((1, 1))}, ValueError, r"label has shape \(1, 1\)"),
            ({"ids": np.eye(6, 3, -2, int) * 50}, IndexError, r"ids\[2, 0\] is 50, outside"),
            ({"ids": np.full((6, 3), -51)}, IndexError, r"ids\[0, 0\] is -51"),
            ({"ids": np.full((6, 3), 2**63 - 1)}, IndexError, str(2**63 - 1)),
            ({"ids": np.full((6, 3), -(2**63))}, IndexError, str(-(2**63))),
            ({"ids": np.full((6, 3), 2**64 - 1, "uint64")}, IndexError, str(2**64 - 1)),
            ({"ids": np.full((6, 3), 1.5)}, IndexError, r"ids\[0, 0\] is 1.5"),
            ({"ids": np.full((6, 3), np.nan)}, IndexError, r"ids\[0, 0\] is nan"),
            ({"ids": np.full((6, 3), "1")}, TypeError, "ids has dtype <U1"),
            ({"ids": np.zeros((6, 3), complex)}, TypeError, "ids has dtype complex128"),
            ({"ids": [[1, 2, 3], [4]]}, ValueError, "ids cannot be read"),
            ({"label": None}, TypeError, "label is of type NoneType"),
            ({"labels": np.zeros((6, 1))}, TypeError, "no argument 'labels'. Did you mean 'label'"),
        ],
    )
    @pytest.mark.sampled(4)
    def test_a_bad_feed_names_its_cause_and_line_and_costs_nothing(self, change, kind, words):
        exe, twin = (model.bound(optimizer=graphc.optimizer.Adam(lazy_update=True)) for _ in range(2))
        exe.step(**batch(0))
        with pytest.raises(kind, match=words) as caught:
            exe.step(**batch(1) | change)
        assert isinstance(caught.value, graphc.GraphcError)
        assert str(caught.value).startswith(f"{__file__}:{sys._getframe().f_lineno - 2}: ")
        exe.step(**batch(2))
        twin.step(**batch(0))
        twin.step(**batch(2))
        np.testing.assert_equal(model.weights(exe), model.weights(twin))

    @pytest.mark.parametrize("stype", ["default", "row_sparse"])
    def test_a_bad_id_leaves_accumulated_gradients_alone(self, stype):
        exe = model.network(stype=stype).simple_bind(grad_req="add", ids=(6, 3), label=(6, 1))
        expected = differentiate(exe, batch())
        with pytest.raises(graphc.IdError):
            differentiate(exe, batch() | {"ids": np.full((6, 3), 50)})
        with pytest.raises(graphc.GraphcError, match="needs a forward pass"):
            exe.backward()
        for name, gradient in expected.items():
            assert_close(exe.grad_dict[name], gradient)

    def test_a_bad_id_leaves_moving_statistics_alone(self):
        net = sym.BatchNorm(sym.var("x"), name="bn") + sym.var("table", shape=(5, 4))[sym.var("ids")]
        exe = net.simple_bind(x=(2, 4), ids=(2,))
        with pytest.raises(graphc.IdError):
            exe.forward(True, x=np.ones((2, 4)), ids=[1, 9])
        assert not exe.aux_dict["bn_moving_mean"].asnumpy().any()

    def test_a_bad_id_leaves_sparse_outputs_well_formed(self):
        x = sym.var("x", stype="csr")
        exe = sym.Group([x * 2, sym.var("table", shape=(5, 4))[sym.var("ids")]]).simple_bind(x=(40, 30), ids=(2,))
        exe.forward(x=scipy.sparse.eye(40, 30, format="csr"), ids=[1, 2])
        with pytest.raises(graphc.IdError):
            exe.forward(x=scipy.sparse.csr_matrix(np.ones((40, 30))), ids=[1, 9])
        out = exe.outputs[0]
        assert out.indptr.asnumpy()[-1] == len(out.indices) == len(out.data)

    @pytest.mark.parametrize(
        ("parts", "words"),
        [({"indices": [0, 3]}, r"indices\[1\] is 3"), ({"indices": [-1, 0]}, "-1"), ({"indptr": [0, 5, 2]}, "indptr")],
    )
    def test_a_broken_csr_is_refused(self, parts, words):
        exe = sym.dot(sym.var("x", stype="csr"), sym.var("w", shape=(3, 2))).simple_bind(x=(2, 3))
        exe.forward(x=csr_with())
        with pytest.raises(graphc.FormatError, match=words):
            exe.forward(x=csr_with(**parts))
        assert_close(exe.arg_dict["x"], np.eye(2, 3))

    @pytest.mark.parametrize("size", [6, 9])
    def test_an_input_that_was_never_given_is_missing(self, size):
        with pytest.raises(graphc.GraphcError, match=r"missing input: 'label' \(.*click_model.py:\d+\)"):
            model.bound(optimizer=model.sgd()).step(ids=batch(size=size)["ids"])

    def test_a_step_never_trains_on_the_labels_of_an_earlier_call(self):
        exe = model.bound(optimizer=model.sgd())
        exe.step(**batch(0))
        exe.forward(ids=batch(1)["ids"])
        for _ in range(2):
            with pytest.raises(graphc.GraphcError, match="missing input: 'label'.*arg_dict"):
                exe.step(ids=batch(2)["ids"])

    def test_an_input_set_through_arg_dict_serves_every_later_step(self):
        exe, feed = model.bound(optimizer=model.sgd()), batch(1)
        exe.step(**batch(0))
        exe.arg_dict["label"][:] = feed["label"]
        for _ in range(2):
            model.assert_sgd_step_is_right(exe, feed, {"ids": feed["ids"]})

    def test_binding_names_what_is_missing_unknown_or_does_not_fit(self):
        net = sym.dot(sym.var("x"), sym.var("w"), name="product")
        with pytest.raises(graphc.ShapeError, match="product"):
            net.simple_bind(x=(2, 3), w=(4, 5))
        with pytest.raises(graphc.GraphcError, match="missing input.*'x'"):
            net.simple_bind()
        with pytest.raises(graphc.GraphcError, match="missing input.*'w'"):
            net.bind(None, {"x": nd.ones((2, 3))})
        with pytest.raises(TypeError, match="no argument 'xs'"):
            net.simple_bind(xs=(2, 3))
        with pytest.raises(graphc.GraphcError, match="(?i)gpu"):
            net.simple_bind(graphc.gpu(), x=(2, 3), w=(3, 5))

    def test_calls_out_of_order_say_what_to_do(self):
        exe = model.bound()
        with pytest.raises(graphc.GraphcError, match="needs a forward pass"):
            exe.backward()
        with pytest.raises(graphc.GraphcError, match="needs an optimizer"):
            exe.step(**batch())
        with pytest.raises(graphc.InvalidTypeError, match="by name"):
            exe.forward(batch()["ids"])
        with pytest.raises(graphc.UnsupportedError, match="bind again"):
            copy.deepcopy(exe)

    def test_a_feed_that_does_not_fit_leaves_the_callers_weight(self):
        weight = nd.ones((2, 3))
        exe = sym.FullyConnected(sym.var("x"), sym.var("w"), num_hidden=2, no_bias=True).bind(
            None, {"x": nd.ones((4, 3)), "w": weight}
        )
        with pytest.raises(graphc.ShapeError):
            exe.forward(w=np.zeros((1, 3), "float32"))
        assert_close(exe.forward()[0], np.full((4, 2), 3))
        assert_close(weight, np.ones((2, 3)))

    @pytest.mark.parametrize("bad", [{"ids": np.full((6, 3), 0.5)}, {"label": np.ones(2)}, {"other": 1}])
    def test_copy_params_from_copies_all_or_nothing(self, bad):
        exe = model.bound()
        before = model.weights(exe)
        with pytest.raises(graphc.GraphcError):
            exe.copy_params_from({"head": np.ones((1, 4))} | bad)
        np.testing.assert_equal(model.weights(exe), before)


class TestGradReq:
    def test_a_blanket_string_skips_ids_labels_and_csr_inputs(self):
        assert wanted(model.bound()) == {"table", "head"}
        assert wanted(model.bound(grad_req="null")) == set()
        assert wanted(sym.dot(sym.var("x", stype="csr"), sym.var("w")).simple_bind(x=(2, 3), w=(3, 2))) == {"w"}

    def test_a_dict_wins_over_the_variable_and_the_variable_over_a_string(self):
        net = sym.var("a", grad_req="null") + sym.var("b", grad_req="write") + sym.var("c")
        shapes = dict.fromkeys("abc", (2,))
        assert wanted(net.simple_bind(grad_req="write", **shapes)) == {"b", "c"}
        assert wanted(net.simple_bind(grad_req="null", **shapes)) == {"b"}
        assert wanted(net.simple_bind(grad_req={"a": "add"}, **shapes)) == {"a", "b"}
        assert wanted(net.simple_bind(grad_req=["null", "null", "write"], **shapes)) == {"c"}

    @pytest.mark.parametrize(
        ("request_", "words"), [({"ids": "write"}, "no gradient"), ("wirte", "'wirte'"), (["write"], "1 entries")]
    )
    def test_a_request_that_cannot_be_met_is_refused(self, request_, words):
        with pytest.raises(graphc.InvalidValueError, match=words):
            model.bound(grad_req=request_)

    def test_write_overwrites_and_holds_the_rows_of_the_batch(self):
        exe = model.bound()
        gradient = exe.grad_dict["table"]
        for feed in (batch(0), batch(1, size=2)):
            assert_close(gradient, differentiate(exe, feed)["table"])
            assert gradient.indices.asnumpy().tolist() == sorted(set(feed["ids"].flat))

    def test_add_is_the_union_of_the_rows_until_it_is_zeroed(self):
        exe, feeds = model.bound(grad_req="add"), [batch(0), batch(1, size=9), batch(2, size=1)]
        found = [differentiate(exe, feed) for feed in feeds]
        for name in ("table", "head"):
            assert_close(exe.grad_dict[name], sum(gradients[name] for gradients in found))
        assert exe.grad_dict["table"].indices.asnumpy().tolist() == sorted({i for f in feeds for i in f["ids"].flat})
        exe.grad_dict["table"][:] = 0
        assert_close(exe.grad_dict["table"], differentiate(exe, feeds[2])["table"])
        assert len(exe.grad_dict["table"].indices) == len(set(feeds[2]["ids"].flat))

    @pytest.mark.parametrize(("request_", "kept"), [("write", 0), ("add", 2)])
    def test_a_gradient_may_be_changed_in_place_between_passes(self, request_, kept):
        exe = model.bound(grad_req=request_)
        first = differentiate(exe, batch(0))["table"]
        exe.grad_dict["table"] += exe.grad_dict["table"].copy()
        assert_close(exe.grad_dict["table"], kept * first + differentiate(exe, batch(1))["table"])

    def test_with_an_optimizer_what_is_named_is_data_and_may_not_have_an_init(self):
        assert wanted(model.bound(optimizer=model.sgd(), grad_req="add")) == {"table", "head"}
        with pytest.raises(graphc.InvalidValueError, match="'head' has an init="):
            model.bound(optimizer=model.sgd(), head=(1, 4))


class TestBuffers:
    def test_arguments_start_at_their_init_or_zero_and_trained_ones_at_the_default(self):
        net = sym.FullyConnected(sym.var("x") * sym.var("s", init=graphc.init.Constant(3), shape=(1,)), num_hidden=8)
        weight, bias = net.list_arguments()[2:]
        plain, trained = (net.simple_bind(x=(2, 5), optimizer=o).arg_dict for o in (None, model.sgd()))
        assert plain["s"].asnumpy() == trained["s"].asnumpy() == 3
        assert not plain[weight].any() and not trained[bias].any()
        assert trained[weight].all() and abs(trained[weight].asnumpy()).max() < 0.1

    def test_outputs_are_overwritten_and_asnumpy_copies(self):
        exe = (sym.var("x") * 2).simple_bind(x=(2,))
        out = exe.forward(x=[1, 2])[0]
        kept = out.asnumpy()
        exe.forward(x=[3, 4, 5])
        assert kept.tolist() == [2, 4] and out.asnumpy().tolist() == [6, 8, 10]

    def test_a_gradient_that_step_fused_away_says_how_to_get_it(self):
        exe = model.bound(optimizer=model.sgd())
        held = exe.grad_dict["table"]
        exe.step(**batch())
        for read in (lambda: exe.grad_dict["table"], held.asnumpy, lambda: held * 2, lambda: exe.grad_arrays):
            with pytest.raises(graphc.GraphcError, match=r"forward\(is_train=True"):
                read()
        expected = differentiate(exe, batch())["table"]
        assert_close(held, expected)

    def test_every_way_of_assigning_to_arg_dict_reaches_the_compiled_code(self):
        exe = (sym.var("a") + sym.var("b") + sym.var("c")).simple_bind(a=(1,), b=(1,), c=(1,))
        exe.arg_dict["a"] = [1]
        exe.arg_dict.update(b=[10])
        exe.arg_dict |= {"c": nd.array([100])}
        assert exe.forward()[0].asscalar() == 111
        assert pickle.loads(pickle.dumps(exe.arg_dict))["b"].asscalar() == 10
        with pytest.raises(graphc.UnsupportedError):
            exe.arg_dict.pop("a")
        with pytest.raises(graphc.InvalidValueError, match="no gradient"):
            model.bound().grad_dict["ids"] = 0

    @pytest.mark.slow
    def test_a_step_allocates_nothing_of_a_large_tables_size(self):
        net = model.network(rows=10_000_000, width=16, init=graphc.init.Zero())
        exe = net.simple_bind(optimizer=graphc.optimizer.AdaGrad(), ids=(6, 3), label=(6, 1))
        before = counters.totals["allocated_bytes"]
        exe.step(**batch(rows=10_000_000))
        assert counters.totals["allocated_bytes"] - before < 1_000_000 and not exe.fallback_report()


class TestBind:
    def test_it_shares_the_callers_arrays_and_fills_their_gradients(self):
        a, b, grad = nd.array([1, 2]), nd.array([3, 4]), nd.array([9, 9])
        exe = (sym.var("a") * sym.var("b")).bind(None, [a, b], {"a": grad})
        b[:] = [5, 6]
        assert_close(exe.forward(True)[0], [5, 12])
        exe.backward()
        assert_close(grad, [5, 6])
        assert exe.arg_dict["a"] is a and exe.grad_dict["a"] is grad and exe.grad_dict["b"] is None

    @pytest.mark.parametrize("stype", ["default", "row_sparse"])
    def test_a_given_gradient_is_written_whole(self, stype):
        grad = nd.ones((4, 2)).tostype(stype)
        args = {"table": nd.ones((4, 2)).tostype("row_sparse"), "ids": nd.array([2, 2])}
        exe = sym.var("table")[sym.var("ids")].bind(None, args, {"table": grad}, fallback="ignore")
        exe.forward(True)
        exe.backward()
        assert_close(grad, [[0, 0], [0, 0], [2, 2], [0, 0]])
        assert exe.storage_types()["table"] == "row_sparse" and grad.stype == stype

    def test_one_array_may_be_read_under_two_names_but_not_written(self):
        a, net = nd.array([1, 2]), sym.var("a") * sym.var("b")
        exe = net.bind(None, [a, a], [nd.zeros(2), nd.zeros(2)])
        assert_close(exe.forward(True)[0], [1, 4])
        exe.backward()
        assert_close(exe.grad_arrays[0] + exe.grad_arrays[1], [2, 4])
        with pytest.raises(graphc.InvalidValueError, match="one array"):
            exe.forward(a=[3, 4])
        whole = nd.zeros(3)
        for grads in ([a, nd.zeros(2)], [whole[:2], whole[1:]]):
            with pytest.raises(graphc.InvalidValueError, match="share memory"):
                net.bind(None, [a, nd.ones(2)], grads)

    def test_one_executors_sparse_gradient_can_be_anothers_argument(self):
        exe = model.bound()
        doubler = (sym.var("g") * 2).bind(None, [exe.grad_dict["table"]])
        for seed in range(3):
            expected = differentiate(exe, batch(seed))["table"]
            assert_close(doubler.forward()[0], 2 * expected)


class TestSizes:
    def test_the_batch_size_changes_without_compiling(self):
        exe = model.bound(optimizer=model.sgd())
        exe.step(**batch())
        before = counters.totals["programs"]
        for size in (1, 0, 300, 7, 0, 6):
            model.assert_sgd_step_is_right(exe, batch(size, size))
        assert counters.totals["programs"] == before

    def test_the_number_of_stored_values_changes_without_compiling(self):
        w = np.arange(60, dtype="float32").reshape(30, 2)
        exe = sym.dot(sym.var("x", stype="csr"), sym.var("w", shape=w.shape)).simple_bind(x=(4, 30))
        exe.arg_dict["w"] = w
        programs = set()
        for rows, density in [(4, 0.1), (4, 0), (50, 1), (0, 0), (1, 0.5), (4, 0.9)]:
            x = scipy.sparse.random(rows, 30, density, "csr", "float32", 0)
            assert_close(exe.forward(True, x=x)[0], x @ w)
            exe.backward()
            assert_close(exe.grad_dict["w"], x.T @ np.ones((rows, 2)))
            programs.add(counters.totals["programs"])
        assert len(programs) == 1

    def test_prediction_needs_no_label_at_any_batch_size(self):
        exe, feed = model.bound(optimizer=model.sgd()), batch(size=11)
        exe.step(**batch())
        assert_close(exe.forward(ids=feed["ids"])[0], model.reference(**model.weights(exe), **feed)[0])
        model.assert_sgd_step_is_right(exe, batch())

    @pytest.mark.parametrize("width", [1, 3, 17, 1000])
    @pytest.mark.sampled(2)
    def test_any_row_width_is_right(self, width):
        exe = model.bound(width=width, optimizer=model.sgd())
        exe.arg_dict["head"] /= width
        for seed in range(2):
            model.assert_sgd_step_is_right(exe, batch(seed, size=37))

    @pytest.mark.parametrize(("rows", "width"), [(2**26 + 5, 64), (2**32 + 5, 1)])
    def test_a_table_of_more_than_two_to_the_32_elements_is_right(self, rows, width):
        table = sym.var("table", shape=(rows, width), stype="row_sparse", init=graphc.init.Zero())
        exe = table[sym.var("ids")].simple_bind(optimizer=model.sgd(), ids=(4,))
        exe.step(ids=[rows - 1, 4, rows // 2, rows - 1])
        found = exe.forward(ids=[rows - 1, rows // 2, 4, rows - 2])[0]
        assert_close(found, -model.RATE * np.array([[2], [1], [1], [0]]) * np.ones(width))
        assert_close(exe.forward(ids=[-1])[0], np.full((1, width), -2 * model.RATE))


class TestBackward:
    @pytest.mark.parametrize("request_", ["write", "add"])
    def test_it_may_run_twice(self, request_):
        exe = model.bound(grad_req=request_)
        expected = differentiate(exe, batch())
        exe.backward()
        for name, gradient in expected.items():
            assert_close(exe.grad_dict[name], gradient * (2 if request_ == "add" else 1))

    def test_head_gradients_may_have_any_storage_from_call_to_call(self):
        x, head = np.arange(6.0).reshape(3, 2), np.array([[0, 0], [1, 0], [0, 3]], "float32")
        exe = sym.square(sym.var("x")).simple_bind(x=x.shape)
        exe.forward(True, x=x)
        for given in (head, nd.array(head).tostype("row_sparse"), scipy.sparse.csr_matrix(head), [nd.array(head)]):
            exe.backward(given)
            assert_close(exe.grad_dict["x"], 2 * x * head)
            assert exe.grad_dict["x"].stype == "default"
        exe.backward()
        assert_close(exe.grad_dict["x"], 2 * x)

    @pytest.mark.parametrize("stype", ["row_sparse", "csr"])
    def test_a_sparse_head_does_not_change_the_rows_of_a_lookups_gradient(self, stype):
        exe = sym.var("table", shape=(9, 2))[sym.var("ids")].simple_bind(ids=(3,), fallback="ignore")
        exe.forward(True, ids=[7, 2, 7])
        exe.backward(nd.array([[1, 0], [0, 0], [2, 5]]).tostype(stype))
        assert exe.grad_dict["table"].indices.asnumpy().tolist() == [2, 7]
        assert_close(exe.grad_dict["table"].data, [[0, 0], [3, 5]])

    def test_heads_of_the_wrong_shape_or_number_are_refused(self):
        exe = sym.exp(sym.var("x")).simple_bind(x=(2,))
        exe.forward(True, x=[0, 1])
        with pytest.raises(graphc.ShapeError, match=r"\(3,\).*\(2,\)"):
            exe.backward(nd.ones(3))
        with pytest.raises(graphc.InvalidValueError, match="2 entries"):
            exe.backward([nd.ones(2)] * 2)

    def test_an_output_that_was_changed_in_place_can_be_the_head(self):
        exe, x = sym.exp(sym.var("x")).simple_bind(x=(2,)), np.array([0.0, 1.0])
        for _ in range(3):
            (out,) = exe.forward(True, x=x)
            out -= 5
            exe.backward(out)
            assert_close(exe.grad_dict["x"], (np.exp(x) - 5) * np.exp(x))

    def test_it_uses_the_dropout_mask_of_its_forward_pass(self):
        exe = sym.Dropout(sym.var("x"), p=0.5).simple_bind(x=(64,))
        kept = exe.forward(True, x=np.ones(64))[0].asnumpy()
        for head in (None, nd.ones(64)):
            exe.backward(head)
            assert_close(exe.grad_dict["x"], kept)
        assert 0 < np.count_nonzero(kept) < 64
