import collections
import dataclasses
import gc
import operator
import types

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from graphc.torch import RecaptureWarning, compile_forward, compile_step
from tests.support.twins import Clicks, Twins, assert_close, click_loss, clicks, sgd

WEIGHT = 1.0


def test_the_batch_size_and_a_length_change_without_another_capture():
    twins = Twins(Clicks())
    for seed, (rows, length) in enumerate([(6, 3), (9, 3), (4, 5), (3, 3), (40000, 2)]):
        twins(*clicks(seed, rows, length))
    assert twins.step.captures == 1


def test_batches_of_one_and_of_none_take_their_own_way_through_the_models_code():
    twins = Twins(Clicks(), lambda model, ids, _: model(ids).sum() * (2 if model(ids).squeeze().dim() else 3))
    for seed, rows in enumerate([4, 1, 0, 5, 1]):
        twins(*clicks(seed, rows))
    assert twins.step.captures == 3


def test_a_size_that_the_model_depends_on_is_captured_for_each_value_and_that_is_said():
    predict = compile_forward(nn.Identity(), lambda model, x: sum(row for row in x))
    with pytest.warns(RecaptureWarning, match="8 times.*the shape of x"):
        for rows in [*range(2, 10), 3]:
            assert predict(torch.ones(rows, 2)).tolist() == [rows, rows]
    assert predict.captures == 8


Pair = collections.namedtuple("Pair", "ids labels")


@dataclasses.dataclass
class Batch:
    pair: Pair
    extra: dict


def test_arguments_and_results_are_nests_of_tensors_and_settings():
    def loss_fn(model, batch, *, power=1):
        scores = model(batch.pair.ids)
        loss = ((scores - batch.pair.labels) * batch.extra["weights"][0]).abs().pow(power).mean()
        return loss, {"scores": scores, "rows": scores.shape[0], "value": loss.item(), "none": None}

    twins, results = Twins(Clicks(), loss_fn), []
    for seed, power in enumerate([1, 2, 1]):
        ids, labels = clicks(seed, 4 + seed)
        results.append(twins(Batch(Pair(ids.T.contiguous().T, labels), {"weights": [labels]}), power=power))
        results.append(results[-1][1]["scores"].clone())
    assert twins.step.captures == 2
    assert torch.equal(results[0][1]["scores"], results[1]) and not results[0][0].requires_grad


def test_one_tensor_given_twice_does_not_tie_the_arguments():
    subtract, x = compile_forward(nn.Identity(), lambda model, a, b: a - b), torch.ones(3)
    assert subtract(x, x).tolist() == [0, 0, 0]
    assert subtract(x * 3, x).tolist() == [2, 2, 2]


def test_python_values_that_the_model_reads_are_followed(monkeypatch):
    config, shift, offsets = types.SimpleNamespace(factors={"a": 1.0}, epoch=0), 0.0, np.zeros(1, "float32")

    def forward(model, ids):
        return model(ids) * config.factors["a"] * WEIGHT + shift + ids.new_tensor(offsets, dtype=torch.float32)

    model, (ids, _) = Clicks(), clicks(0)
    predict = compile_forward(model, forward)

    def check(captures):
        assert_close(predict(ids), forward(model, ids).detach())
        assert predict.captures == captures

    check(1)
    config.epoch, model.notes, model.scale = 1, "unread", float("1.0")
    check(1)
    model.scale = 2.0
    check(2)
    config.factors["a"] = 3.0
    check(3)
    monkeypatch.setitem(globals(), "WEIGHT", 0.5)
    check(4)
    shift = 1.0
    check(5)
    offsets[0] = 2
    check(6)
    model.norm = nn.ReLU()
    check(7)


def test_a_tensor_of_the_model_may_be_edited_or_replaced_without_another_capture():
    model, x = nn.Linear(2, 2), torch.ones(3, 2)
    model.mask, model.rows = torch.ones(2), torch.eye(2).T[:, :1].expand(2, 2)

    def forward(model, x):
        return model(x) * model.mask @ model.rows

    predict = compile_forward(model, forward)
    edits = [lambda: model.mask.mul_(2), lambda: setattr(model, "mask", torch.rand(2)), model.share_memory]
    for edit in [int, *edits, lambda: model.rows[0, 0].add_(1), lambda: model.weight.data.neg_()]:
        edit()
        assert_close(predict(x), forward(model, x).detach())
    assert predict.captures == 1


class Remembering(Clicks):
    def __init__(self):
        super().__init__()
        self.cache, self.level, self.history = None, torch.zeros(()), []
        self.register_buffer("seen", torch.zeros((), dtype=torch.int64))

    def forward(self, ids):
        self.cache = None
        scores = super().forward(ids)
        self.level = 0.5 * self.level + scores.detach().mean()
        self.seen = self.seen + ids.shape[0]
        self.last, self.penalty = scores.sum().item(), scores.square().mean()
        self.history.append(scores.detach())
        return scores - self.level + self.penalty


def test_what_the_model_stores_on_itself_is_stored_after_each_step():
    twins = Twins(Remembering())
    for seed in range(6):
        if seed == 4:
            twins.model.cache = "from an evaluation"
        twins(*clicks(seed))
        for name in ("cache", "level", "last", "penalty", "history"):
            assert_close(getattr(twins.model, name), getattr(twins.twin, name))
    assert twins.step.captures <= 3


def test_a_branch_on_data_is_checked_in_each_step():
    def loss_fn(model, ids, labels):
        return click_loss(model, ids, labels) if (ids < 20).all() else model.out.weight.square().sum()

    twins = Twins(Clicks(), loss_fn, lambda model: torch.optim.Adam(model.parameters(), 0.1))
    for seed, ids in enumerate([20, 99, 20, 99, 99, 20]):
        twins(*clicks(seed, ids=ids))
    assert twins.step.captures == 2


def test_a_parameter_is_one_wherever_it_is_kept():
    model = Clicks()
    model.decoder = nn.Linear(4, 20, bias=False)
    model.decoder.weight, model.penalized = model.table.weight, [("out", model.out.weight)]

    def loss_fn(model, ids, labels):
        logits = model.decoder(model.table(ids[:, 0]))
        return click_loss(model, ids, labels) + F.cross_entropy(logits, ids[:, 1]) + model.penalized[0][1].norm()

    twins = Twins(model, loss_fn)
    twins(*clicks(0)), twins(*clicks(1))


def test_an_edit_of_the_batch_in_place_is_made_once():
    twins = Twins(Clicks(), lambda model, ids, labels: click_loss(model, ids.add_(1), labels))
    ids, labels = clicks(0, ids=10)
    twins(ids, labels), twins(ids, labels)
    assert torch.equal(ids, clicks(0, ids=10)[0] + 2)


@pytest.mark.parametrize("lazy", [False, True])
def test_the_optimizer_starts_from_what_the_forward_pass_made_of_a_parameter(lazy):
    def loss_fn(model, ids, labels):
        model.table.weight.data.clamp_(-0.5, 0.5)
        model.out.weight.data = F.normalize(model.out.weight.data)
        return click_loss(model, ids, labels)

    def sparse_adam(model):
        return [torch.optim.SparseAdam(model.table.parameters(), 0.1), sgd(model.out)]

    twins = Twins(Clicks(sparse=lazy), loss_fn, sparse_adam if lazy else sgd)
    twins(*clicks(0)), twins(*clicks(1))


@pytest.mark.parametrize("layout", ["coo", "csr"])
def test_a_sparse_matrix_may_be_a_constant_or_part_of_the_batch(layout):
    def matrix(rows):
        dense = F.dropout(torch.rand(rows, 20), 0.7)
        return dense.to_sparse() if layout == "coo" else dense.to_sparse_csr()

    def loss_fn(model, features):
        return torch.sparse.mm(features, torch.sparse.mm(graph, model.table.weight)).square().mean()

    twins, graph = Twins(Clicks(), loss_fn), matrix(20)
    twins(matrix(5)), twins(matrix(5))
    graph.mul_(2)
    twins(matrix(5))
    (graph._values() if layout == "coo" else graph.values()).data[::2] = 0.5
    twins(matrix(5))
    graph = matrix(20)
    twins(matrix(5))
    assert twins.step.captures == 1


def test_draws_follow_manual_seed_and_differ_from_call_to_call():
    def loss_fn(model, x):
        with torch.no_grad():
            negatives = torch.randint(20, (x.shape[0], 2))
        kept = F.dropout(x, 0.25)
        return (model(negatives) * kept).sum() + model.out.bias @ torch.empty(1).uniform_(), kept

    model, x = Clicks(), torch.ones(4000)
    step, masks = compile_step(model, loss_fn, torch.optim.SGD(model.parameters(), 0)), []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        masks += [step(x)[1], step(x)[1]]
    assert torch.equal(masks[0], masks[2]) and torch.equal(masks[1], masks[3])
    assert not torch.equal(masks[0], masks[1]) and not torch.equal(masks[0], masks[4])
    assert 0.22 < (masks[0] == 0).float().mean() < 0.28


@pytest.mark.slow
def test_compiling_leaves_no_trace():
    model = Clicks(norm=True)
    optimizer = torch.optim.Adam(model.parameters())
    step = compile_step(model, lambda model, ids, y: click_loss(model, ids, F.dropout(y) * torch.rand(())), optimizer)
    before, stream = {name: x.clone() for name, x in model.state_dict().items()}, torch.get_rng_state()
    step.explain(*clicks(0)), step.profile()
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), stream) and not optimizer.state
    assert all(p.grad is None for p in model.parameters())


@pytest.mark.slow
def test_a_table_is_held_once():
    model = Clicks(rows=4321)
    address = model.table.weight.data_ptr()
    step = compile_step(model, lambda model, ids, y: click_loss(model, ids, y) * (2 if y.any() else 1), sgd(model))
    step(*clicks(0))
    gc.collect()
    tables = [x for x in gc.get_objects() if type(x) in (torch.Tensor, nn.Parameter) and x.shape == (4321, 4)]
    assert {x.data_ptr() for x in tables} == {address}


def test_a_prediction_follows_the_mode_and_works_under_inference_mode():
    model, (ids, _) = Clicks(norm=True).eval(), clicks(0)
    predict = compile_forward(model)
    with torch.inference_mode():
        assert_close(predict(ids.clone()), model(ids))
    assert_close(predict(ids), model(ids).detach())
    model.train()
    predict(ids=ids)
    assert model.norm.num_batches_tracked == 1


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::graphc.torch.RecaptureWarning")
def test_python_values_are_watched_wherever_they_are_kept():
    @dataclasses.dataclass(slots=True)
    class Slotted:
        rate: float = 1.0

    class Shared:
        rates, scale = {"a": 1.0}, torch.ones(())

    array, long, by_id, members = np.ones(2000), [1.0] * 2000, dict.fromkeys(range(2000), 1.0), {1}
    slotted, named, key, ordered = Slotted(), types.SimpleNamespace(chosen=1.0, rate_0=1.0), ["chosen"], {1: 0, 2: 0}

    def forward(_, x, *, default=[1.0]):  # noqa: B006
        found = array.sum(), long[7], by_id[9], 1 in members, slotted.rate, Shared.rates["a"], next(iter(ordered))
        found += getattr(named, key[0]), getattr(named, f"rate_{len(key) - 1}"), default[0]
        return x * Shared.scale * sum(map(float, found))

    predict, x = compile_forward(torch.nn.Identity(), forward), torch.ones(2)
    changes = [
        (operator.setitem, array, 5, 2.0),
        (operator.setitem, long, 7, 2.0),
        (operator.setitem, by_id, 9, 2.0),
        (members.symmetric_difference_update, {1, 2}),
        (setattr, slotted, "rate", 2.0),
        (operator.setitem, Shared.rates, "a", 2.0),
        (setattr, Shared, "scale", torch.tensor(2.0)),
        (lambda: ordered.update({1: ordered.pop(1)}),),
        (setattr, named, "".join(key), 2.0),
        (setattr, named, "rate_0", 2.0),
        (operator.setitem, forward.__kwdefaults__["default"], 0, 2.0),
    ]
    predict(x)
    for change, *arguments in changes:
        change(*arguments)
        assert torch.equal(predict(x), forward(None, x)), arguments
    count = predict.captures
    predict(x)
    assert predict.captures == count


def test_a_size_that_numpy_reads_is_fixed_and_the_batch_stays_free():
    twins = Twins(Clicks(), lambda model, ids, labels: click_loss(model, ids, labels) / np.sqrt(ids.size(1)))
    twins(*clicks(0, 6)), twins(*clicks(1, 4))
    assert twins.step.captures == 1
    twins(*clicks(2, 4, length=5))


def test_distributions_check_their_arguments():
    def loss_fn(model, ids, spread):
        return -torch.distributions.Normal(model(ids), spread).log_prob(spread).mean()

    twins = Twins(Clicks(), loss_fn)
    twins(*clicks(0)), twins(*clicks(1))
    with pytest.raises(ValueError, match="scale"):
        twins.step(clicks(0)[0], -torch.ones(6))
    twins.compare()


def test_a_sparse_matrix_may_be_made_in_the_step_of_the_edges_that_are_kept():
    def loss_fn(model, edges, kept):
        weights = model.table(edges[0]).sum(1).sigmoid()
        matrix = torch.sparse_coo_tensor(edges[:, kept], weights[kept], (20, 20), check_invariants=False)
        return torch.sparse.mm(matrix, model.table.weight).tanh().sum()

    twins = Twins(Clicks(), loss_fn)
    for count in (60, 90):
        twins(torch.randint(20, (2, count)), torch.rand(count) < 0.7)
    assert twins.step.captures == 1


def test_a_part_of_the_call_may_freeze_parameters_or_run_in_inference_mode():
    def loss_fn(model, ids, labels):
        model.out.requires_grad_(False)
        frozen = click_loss(model, ids, 1 - labels)
        model.out.requires_grad_(True)
        with torch.inference_mode():
            teacher = model(ids).sigmoid()
        return frozen + click_loss(model, ids, teacher.clone() * labels)

    Twins(Clicks(), loss_fn)(*clicks(0))


def test_squeeze_drops_the_axis_of_a_selection_that_has_one_element(capsys):
    twins = Twins(Clicks(), lambda model, kept: model.table(kept.nonzero().squeeze()).softmax(0).square().sum())
    for kept in ([1, 1, 0], [0, 1, 0], [1, 1, 1], [1, 0, 0]):
        twins(torch.tensor(kept))
    assert twins.step.captures == 2 and not capsys.readouterr().err


def test_a_model_may_compare_tensors_and_round_numbers():
    def loss_fn(model, ids, others):
        weight = 2 if torch.equal(ids, others) or torch.allclose(ids.float(), others + 0.0) else round(ids.size(1) / 2)
        return model(ids).mean() * weight

    twins, ids = Twins(Clicks(), loss_fn), clicks(0, length=7)[0]
    twins(ids, ids + 1), twins(ids[:, :5], ids[:, 2:]), twins(ids, ids)


@pytest.mark.slow
@pytest.mark.parametrize("read", [lambda n: n, torch.Tensor.item])
def test_a_size_that_is_read_from_values_is_a_condition_of_the_capture(read):
    def loss_fn(model, ids, lengths):
        longest = read(lengths.max())
        within = torch.arange(longest) < lengths[:, None]
        return (model.table(ids[:, :longest]) * within[..., None]).tanh().sum() + model(ids).topk(longest)[0].sum()

    twins = Twins(Clicks(), loss_fn)
    for lengths in ([1, 2, 2], [3, 1, 2, 2], [2, 1, 1, 1], [3, 3, 3]):
        twins(clicks(0, len(lengths), 5)[0], torch.tensor(lengths))
    assert twins.step.captures == 2


def test_one_tensor_may_be_two_arguments():
    def forward(_, a, b):
        return a.clamp_(max=2) * b * (2 if a is b else 1)

    predict, x = compile_forward(torch.nn.Identity(), forward), torch.arange(5.0)
    assert predict(x.clone(), x).tolist() == [0, 1, 4, 6, 8]
    with pytest.raises(ValueError, match="edits a in place, and b shares its memory"):
        predict(x[1:], x[:-1])
    assert predict(x, x).tolist() == [0, 2, 8, 8, 8]


def test_a_method_or_a_modules_class_may_be_replaced():
    class Scaled(torch.nn.Module):
        def forward(self, x):
            return x * 2

    predict = compile_forward(model := Scaled())
    assert predict(x := torch.ones(())) == 2
    Scaled.forward = lambda self, x: x * 3
    assert predict(x) == 3
    model.__class__ = torch.nn.Identity
    assert predict(x) == 1


def test_a_branch_that_gives_zeros_is_still_a_condition():
    predict = compile_forward(torch.nn.Identity(), lambda _, x: torch.zeros(2) if x.sum() < 0 else x)
    assert [predict(torch.full((2,), x)).tolist() for x in (-1.0, 1.0, -1.0)] == [[0, 0], [1, 1], [0, 0]]


def test_a_container_that_the_model_fills_is_watched_if_it_is_also_read():
    def logging(model, ids, labels):
        model.queue.append(loss := click_loss(model, ids, labels))
        model.counts[0] = loss.detach()
        return loss

    def reading(model, ids, labels):
        model.counts[1] = model.counts.get(1, 0) + 1
        return click_loss(model, ids, labels) * model.counts[1]

    def queueing(model, ids, labels):
        model.queue.append(labels)
        return click_loss(model, ids, torch.stack(model.queue).mean(0))

    for loss_fn, captures in ((logging, 1), (reading, 3), (queueing, 3)):
        model = Clicks()
        model.queue, model.counts = [], {}
        twins = Twins(model, loss_fn)
        for seed in range(3):
            twins(*clicks(seed))
        assert twins.step.captures == captures


def test_a_view_of_a_parameter_that_the_model_keeps_follows_the_parameter():
    def loss_fn(model, ids, labels):
        model.first_rows = model.table.weight[1:9].detach()
        return click_loss(model, ids, labels)

    (twins := Twins(Clicks(), loss_fn))(*clicks(0))
    assert torch.equal(twins.model.first_rows, twins.model.table.weight[1:9])


def test_an_iterator_or_an_array_that_the_model_moves_on_is_refused():
    ticks, count = iter(range(99)), np.zeros(1)
    with pytest.raises(NotImplementedError, match="changes ticks"):
        compile_forward(torch.nn.Identity(), lambda _, x: x * (next(ticks) < 50))(torch.ones(2))
    with pytest.raises(NotImplementedError, match="changes count"):
        compile_forward(torch.nn.Identity(), lambda _, x: x * (np.add(count, 1, out=count)[0] < 50).item())(
            torch.ones(2)
        )
    assert count[0] == 0
