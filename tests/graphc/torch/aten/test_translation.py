"""Views and in-place edits, PyTorch's layers, assertions, and what cannot be compiled."""

import pytest

torch = pytest.importorskip("torch")

import torch.nn.functional as F  # noqa: E402

from graphc.runtime.errors import IdError, InvalidValueError, UnsupportedError  # noqa: E402
from graphc.torch._aten import ASSUMED  # noqa: E402
from tests.support.aten import Compiled, check  # noqa: E402


def an_edit_of_a_view_reaches_the_base_and_the_other_views(t, v):
    base = t * 2
    first, turned = base[:, 0], base.transpose(1, 2)
    turned[:, 1:3].mul_(3)
    base[:, :, ::2] += v[:2]
    base.view(-1, 12)[:, 5] = 7
    return base, first, turned


def a_copy_is_no_view(t):
    base = t + 1
    base.transpose(1, 2).reshape(-1, 12).zero_()
    base.mT.contiguous().add_(1)
    base.double().add_(1)
    base[:, [0, 1]].add_(1)
    base.float().contiguous().flatten(1).sub_(2)
    return base


def dropout_outside_training_is_its_input(x):
    base = x * 2
    F.dropout(base, 0.5, training=False).add_(1)
    return base


def an_edit_that_autograd_does_not_see_keeps_the_gradient(x, y):
    base = x + y
    base.detach().mul_(y.detach())
    base.data[:, 0] = 3
    with torch.no_grad():
        base[:, 1:].clamp_(-1, 1)
        fixed = base * y
    return base * base + fixed


def assignments_by_masks_and_ids(x, y, m, ids):
    out = torch.zeros_like(x)
    out[m] = y[m]
    out[:, 0][m[:, 1]] = 2.0
    out[torch.arange(x.size(0)), ids] = x[:, 0]
    out[:, [1, 3]] += x[:, :2]
    return out.masked_fill_(x > 1, 5).relu_()


def inputs_are_edited_in_place(i, x):
    i[:, 0] += 1
    i.clamp_(max=2)
    return x * i


def a_literal_is_new_on_each_call(v):
    return torch.tensor([1.0, 2.0, 3.0, 4.0]).add_(v)


def shapes_change_in_place(x, w):
    base, square = x * 2, w[:4].clone()
    square.diagonal().zero_()
    column = base[:, 1].unsqueeze_(1)
    base.add_(1)
    return column, square.t_()


def results_go_to_out(i, j):
    out = torch.empty_like(i)
    torch.add(i, j, out=out)
    out |= 4
    return out


@pytest.mark.slow
def test_views_and_edits_are_as_in_eager_pytorch():
    check(
        [
            an_edit_of_a_view_reaches_the_base_and_the_other_views,
            a_copy_is_no_view,
            dropout_outside_training_is_its_input,
            an_edit_that_autograd_does_not_see_keeps_the_gradient,
            assignments_by_masks_and_ids,
            inputs_are_edited_in_place,
            a_literal_is_new_on_each_call,
            shapes_change_in_place,
            results_go_to_out,
        ]
    )


def test_tables_get_row_sparse_gradients_and_one_program_serves_every_batch():
    def lookups(w, i):
        return F.embedding(i, w, padding_idx=0)

    def bags(w, i, ids):
        return F.embedding_bag(i, w), F.embedding_bag(i.flatten(), w, ids.cumsum(0) - ids), w[i], w[1]

    compiled = check([lookups, bags], batches=(5, 9, 2))
    assert [compiled.plan.stypes[f"grad({name})"] for name in compiled.trained] == ["row_sparse"] * 2
    assert len(compiled.runners) == 1
    assert not compiled.plan.fallbacks


@pytest.mark.parametrize("layout", ["to_sparse_coo", "to_sparse_csr"])
def test_a_sparse_constant_multiplies_a_table(layout):
    edges = getattr(torch.tensor([[0.0, 2, 0], [0, 0, 0], [1, 0, 3]]), layout)()
    w = torch.randn(3, 2, requires_grad=True)
    compiled = Compiled(lambda w: [torch.sparse.mm(edges, torch.sparse.mm(edges, w))], [w], [()])
    assert not compiled.differences(w)
    assert not compiled.plan.fallbacks


def test_one_error_lists_every_operator_that_cannot_be_compiled():
    def model(x):
        unused = x.erfinv()  # noqa: F841
        a = torch.linalg.inv(x)
        return [a.half().float() + x.digamma()]

    with pytest.raises(UnsupportedError) as raised:
        Compiled(model, [torch.eye(2)], [()])
    message = str(raised.value)
    assert "aten.linalg_inv is not supported" in message and "aten.digamma is not supported" in message
    assert "torch.float16" in message and "erfinv" not in message


def test_bad_values_are_errors_and_write_nothing():
    def model(w, ids, p, n, count):
        count += 1
        torch._check(n.item() < 5)
        return [F.embedding(ids, w).sum() + F.binary_cross_entropy(p, p) + 7 // n]

    good = {"w": torch.ones(3, 2), "ids": torch.tensor([0, 2]), "p": torch.ones(2), "n": torch.tensor(1)}
    good["count"] = torch.tensor(0)
    compiled = Compiled(model, list(good.values()), [()] * 5)
    assert not compiled.differences(*good.values())
    for name, value, error, text in [
        ("ids", [0, 3], IdError, "outside the range"),
        ("ids", [-1, 0], IdError, "outside the range"),
        ("p", [0.5, 1.5], InvalidValueError, "from 0 to 1"),
        ("n", 0, InvalidValueError, "divided by zero"),
        ("n", 5, InvalidValueError, ASSUMED),
    ]:
        with pytest.raises(error, match=text):
            compiled(*(good | {name: torch.tensor(value)}).values())
        assert compiled.stores[compiled.names[-1]].read()[0] == 0


DRAWS = {
    "dropout": lambda x: F.dropout(x, 0.3),
    "feature dropout": lambda x: F.dropout1d(x.view(-1, 2, 2), 0.3),
    "rand": torch.rand_like,
    "randn": lambda x: torch.randn(x.shape),
    "randint": lambda x: torch.randint(2, 7, x.shape),
    "uniform": lambda x: torch.empty_like(x).uniform_(-1, 3),
    "normal": lambda x: torch.normal(x, 2.0) + torch.empty_like(x).normal_(1, 3),
    "bernoulli": lambda x: torch.bernoulli(x * 0.2) + 2 * torch.empty_like(x).bernoulli_(0.7),
    "exponential": lambda x: torch.empty_like(x).exponential_(2),
    "poisson": lambda x: torch.poisson(x * 3),
    "randperm": lambda x: torch.randperm(x.size(0)).diff().abs(),
    "with replacement": lambda x: torch.multinomial(torch.arange(5.0), x.size(0), True),
    "without replacement": lambda x: torch.multinomial(x.view(-1, 4) * torch.arange(4.0), 2)[:, 1],
    "gumbel": lambda x: F.gumbel_softmax(x.view(-1, 4) * torch.arange(4.0))[:, 2],
}


@pytest.mark.slow
def test_draws_have_pytorchs_distributions():
    torch.manual_seed(0)
    x = torch.ones(40_000)
    compiled = Compiled(lambda x: [draw(x) for draw in DRAWS.values()], [x], [()])
    first, second = compiled(x, seed=1)[0], compiled(x, seed=2)[0]
    for (name, draw), got, other in zip(DRAWS.items(), first, second, strict=True):
        want = draw(x)
        assert (got.shape, got.dtype) == (want.shape, want.dtype) and not got.equal(other), name
        points = want.flatten().double().quantile(torch.linspace(0.05, 0.95, 19).double()) + 1e-5
        shares = [(values.flatten()[:, None] <= points).double().mean(0) for values in (got, want)]
        assert (shares[0] - shares[1]).abs().max() < 0.03, name


def test_a_view_is_edited_twice():
    def edited(t):
        whole = t.clone()
        part = whole[:, 1]
        part *= 2
        part.unsqueeze(1).add_(t[:, :1])
        return whole

    check([edited], batches=(5,))
