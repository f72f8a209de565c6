"""Rows that lag are never seen by PyTorch."""

import copy
import io
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from graphc.torch import compile_forward, compile_step
from graphc.torch._behind import lag_of
from tests.support.twins import Clicks, Twins, assert_close, click_loss, clicks


def adamw(model):
    return torch.optim.AdamW(model.parameters(), lr=0.02)


def lags(twins):
    return type(twins.model.table.weight) is not torch.nn.Parameter


def train(twins, steps=range(9), ids=20):
    for seed in steps:
        assert_close(twins.step(*clicks(seed, 2, ids=ids)), twins.eager(1, *clicks(seed, 2, ids=ids)).detach())


def reloaded(x):
    torch.save(x, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()))


def test_every_read_sees_the_dense_optimizers_values():
    twins, ids = Twins(Clicks(), make_optimizer=adamw), torch.arange(20)[:, None]
    predict = {model: compile_forward(model) if model is twins.model else model for model in twins.models}
    reads = [
        lambda model, _: model.table.weight.data.clone(),
        lambda model, _: torch.cat([model.table.weight]).detach(),
        lambda model, _: copy.deepcopy(model).table.weight,
        lambda model, _: reloaded(model.table.weight),
        lambda model, _: torch.from_dlpack(model.state_dict()["table.weight"]).clone(),
        lambda model, _: predict[model](ids).detach(),
        lambda model, optimizer: optimizer.state[model.table.weight]["exp_avg"] + 0,
        lambda _, optimizer: reloaded(optimizer.state_dict())["state"],
        lambda model, optimizer: optimizer.load_state_dict(reloaded(optimizer.state_dict())),
        lambda model, _: model.table.weight.data.mul_(0.5).clone(),
        lambda model, _: str(model.table.weight)[:30].isascii(),
    ]
    for read in reads:
        train(twins, range(3))
        assert lags(twins) and twins.model.table.weight.shape == (20, 4) and lags(twins)
        got, want = map(read, twins.models, twins.optimizers)
        assert type(got) is type(want)
        assert_close(got, want)
    twins.compare()
    assert twins.step.captures == 1 and not twins.step.fallback_report()


def assigned(weight):
    other = torch.zeros(1)
    other.data = weight
    return other


@pytest.mark.filterwarnings("ignore:To copy construct")
def test_so_do_the_calls_that_ignore_a_tensors_class():
    twins = Twins(Clicks(), make_optimizer=adamw)
    reads = [
        torch.tensor,
        torch.Tensor,
        torch.nn.Parameter,
        torch.autograd.Variable,
        torch.zeros(1).new_tensor,
        assigned,
        lambda weight: torch.as_tensor(weight, dtype=torch.float64),
        lambda weight: torch.asarray(weight, copy=True, requires_grad=False),
        lambda weight: weight.as_subclass(torch.Tensor),
        lambda weight: torch.nn.Embedding.from_pretrained(weight).weight,
        lambda weight: torch.from_dlpack(torch.utils.dlpack.to_dlpack(weight)),
    ]
    for read in reads:
        train(twins, range(3))
        assert lag_of(twins.model.table.weight)._clock[0] >= 2
        got, want = (read(model.table.weight) for model in twins.models)
        assert type(got) is type(want)
        assert_close(got, want)
        del got
        twins.compare()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("traces", [False, True])
def test_a_module_that_is_scripted_while_rows_lag_reads_and_trains_the_parameter(traces):
    twins, ids = Twins(Clicks(), make_optimizer=adamw), torch.arange(20)
    train(twins, range(3))
    tables = [torch.jit.trace(model.table, ids) if traces else torch.jit.script(model.table) for model in twins.models]
    for _ in range(2):
        twins.twin.zero_grad(), twins.model.zero_grad()
        assert_close(*(rows := [table(ids) for table in tables]))
        sum(rows).square().sum().backward()
        assert_close(*(model.table.weight.grad for model in twins.models))
        twins.compare()


def test_a_thread_may_read_a_table_while_it_is_trained():
    twins, done = Twins(Clicks(), make_optimizer=adamw), threading.Event()
    train(twins, range(1))

    def read():
        while not done.wait(1e-4):
            twins.model.table.weight.detach().sum()

    with ThreadPoolExecutor() as pool:
        reading = pool.submit(read)
        try:
            train(twins, range(100))
        finally:
            done.set()
        reading.result()
    twins.compare()


@pytest.mark.parametrize(
    "keep", [lambda model: model.state_dict()["table.weight"], lambda m: m.table.weight.data.numpy()]
)
def test_nothing_lags_while_something_else_sees_the_memory(keep):
    twins = Twins(Clicks(), make_optimizer=adamw)
    train(twins, range(2))
    kept = keep(twins.model)
    train(twins, range(2, 5))
    assert not lags(twins)
    assert_close(torch.as_tensor(kept), twins.twin.table.weight.data)
    assert [record.node for record in twins.step.fallback_report()] == ["table.weight"]
    del kept
    train(twins, range(2))
    assert lags(twins)


def test_two_compiled_steps_take_turns_on_one_table():
    twins = Twins(Clicks(), make_optimizer=lambda model: torch.optim.SGD(model.parameters(), 0.1, 0.9, 0.2, 0.01))
    steps = twins.step, compile_step(twins.model, click_loss, twins.optimizer)
    for turn in range(4):
        twins.step = steps[turn % 2]
        train(twins, range(turn, turn + 3))
    twins.compare()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::graphc.FallbackWarning")
def test_a_large_table_under_l2_decay_repeats_its_missed_steps_and_is_reported():
    twins = Twins(Clicks(1 << 18), make_optimizer=lambda model: torch.optim.Adam(model.parameters(), weight_decay=1e-3))
    train(twins, range(11))
    assert lags(twins) and "every 4th step" in str(twins.step.fallback_report())
    twins.compare()
