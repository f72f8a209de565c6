import warnings

import pytest
import torch
from torch import nn

from graphc.torch import compile_step
from tests.support.twins import Clicks, Twins, assert_close, click_loss, clicks, sgd

optim = torch.optim


@pytest.mark.parametrize(
    "kind, options",
    [
        (optim.SGD, {}),
        (optim.SGD, {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
        (optim.SGD, {"momentum": 0.9, "nesterov": True, "maximize": True}),
        (optim.Adagrad, {"lr_decay": 0.5, "initial_accumulator_value": 0.2}),
        (optim.Adagrad, {"weight_decay": 0.1, "eps": 0.01}),
        (optim.RMSprop, {"eps": 0.01}),
        (optim.RMSprop, {"centered": True, "momentum": 0.5, "alpha": 0.8, "weight_decay": 0.1}),
        (optim.Adam, {"eps": 0.01, "weight_decay": 0.1}),
        (optim.Adam, {"amsgrad": True, "betas": (0.5, 0.6), "fused": True}),
        (optim.AdamW, {"weight_decay": 0.3, "lr": torch.tensor(0.05)}),
    ],
)
@pytest.mark.sampled(5)
def test_an_optimizer_gives_pytorchs_weights_and_states(kind, options):
    twins = Twins(Clicks(), make_optimizer=lambda model: kind(model.parameters(), **{"lr": 0.05} | options))
    for seed in range(5):
        twins(*clicks(seed))
    assert twins.step.storage_types()["grad(table.weight)"] == "row_sparse"


def sparse_and_dense(model):
    return [optim.SparseAdam(model.table.parameters(), 0.05, eps=0.01), optim.Adam(model.out.parameters(), 0.05)]


def test_a_list_may_give_the_table_to_sparse_adam():
    twins = Twins(Clicks(sparse=True), make_optimizer=sparse_and_dense)
    for seed in range(4):
        twins(*clicks(seed))
    twins.eager(0, *clicks(9)), twins.eager(1, *clicks(9))
    twins(*clicks(10))
    assert len(twins.step.fallback_report()) == 0


def test_momentum_goes_on_from_the_sparse_buffer_of_an_eager_step():
    twins = Twins(Clicks(sparse=True), make_optimizer=lambda model: optim.SGD(model.parameters(), 0.1, momentum=0.9))
    for seed in range(2):
        twins.eager(0, *clicks(seed)), twins.eager(1, *clicks(seed))
        twins(*clicks(seed + 5))


def test_lazy_update_leaves_the_other_rows_alone():
    model = Clicks()
    step = compile_step(model, click_loss, optim.AdamW(model.parameters()), lazy_update=True)
    step(*clicks(0))
    before = model.table.weight.detach().clone()
    step(torch.tensor([[1, 2, 2], [7, 1, 1]]), torch.ones(2))
    assert (model.table.weight != before).any(1).nonzero().flatten().tolist() == [1, 2, 7]
    assert len(step.fallback_report()) == 0


@pytest.mark.parametrize("limit", [1e-6, 100])
def test_clipping_is_clip_grad_norms(limit):
    def loss_fn(model, *batch):
        return click_loss(model, *batch) * 1e-5  # so that the 1e-6 which PyTorch adds to the norm matters

    twins = Twins(Clicks(), loss_fn, lambda model: optim.SGD(model.parameters(), 1e5), clip_grad_norm=limit)
    twins(*clicks(0)), twins(*clicks(1))


def test_a_scheduler_of_rate_and_betas_compiles_nothing_and_gives_no_warning():
    def in_groups(model):
        return optim.AdamW(
            [{"params": model.table.parameters(), "weight_decay": 0}, {"params": model.out.parameters()}]
        )

    twins = Twins(Clicks(), make_optimizer=in_groups)
    schedulers = [optim.lr_scheduler.OneCycleLR(o, [0.1, 0.01], total_steps=8) for o in twins.optimizers]
    plans = set()
    for seed in range(6):
        twins(*clicks(seed))
        plans.add(id(twins.step._described().main))
        with warnings.catch_warnings(action="error"):
            for scheduler in schedulers:
                scheduler.step()
    assert twins.step.captures == len(plans) == 1


def test_a_parameter_with_no_gradient_is_left_alone_and_gets_no_state():
    model = Clicks()
    model.unused = nn.Linear(2, 2)
    twins = Twins(model, make_optimizer=lambda model: optim.AdamW(model.parameters(), 0.1, weight_decay=0.5))
    twins(*clicks(0))
    assert model.unused.weight not in twins.optimizer.state


def test_a_parameter_that_joins_later_counts_its_own_steps():
    twins = Twins(Clicks(), make_optimizer=lambda model: optim.Adam(model.out.parameters(), 0.1))
    twins(*clicks(0)), twins(*clicks(1))
    for model, optimizer in zip(twins.models, twins.optimizers, strict=True):
        optimizer.add_param_group({"params": model.table.parameters(), "lr": 0.01})
    twins(*clicks(2)), twins(*clicks(3))


def test_a_parameter_of_the_loss_is_trained_too():
    model, temperature = Clicks(), nn.Parameter(torch.tensor(2.0))
    optimizer = optim.SGD([temperature], lr=0.5)
    ids, _ = clicks(0)
    compile_step(model, lambda model, ids: model(ids).sum() * temperature, optimizer)(ids)
    assert_close(temperature.detach(), 2 - 0.5 * model(ids).sum().detach())


def test_a_step_leaves_no_stale_gradient_and_autograd_notices_its_writes():
    model = Clicks()
    step = compile_step(model, click_loss, sgd(model))
    click_loss(model, *clicks(0)).backward()
    pending = click_loss(model, *clicks(0))
    step(*clicks(1))
    assert all(p.grad is None for p in model.parameters())
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        pending.backward()
