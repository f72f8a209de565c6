"""A capture that runs out of memory says so, and changes nothing."""

import pytest
import torch

import graphc
from graphc.torch import _comparison, compile_forward, compile_step
from tests.support.twins import Clicks, Twins, assert_close, clicks

TOO_MANY = 1 << 60  # bytes, for which no machine has addresses


def test_a_first_batch_that_eager_pytorch_cannot_hold_is_an_error_with_a_remedy():
    model = torch.nn.Linear(1, 1)
    step = compile_step(
        model,
        lambda model, x: model(x).expand(-1, TOO_MANY // 8).exp().sum(),
        torch.optim.SGD(model.parameters(), lr=0.1),
    )
    before = model.weight.item()
    with pytest.raises(graphc.OutOfMemoryError, match="first call with a few rows"):
        step(torch.ones(2, 1))
    assert model.weight.item() == before


def test_so_is_a_comparison_that_does_not_fit(monkeypatch):
    twins = Twins(Clicks())
    with monkeypatch.context() as patched, pytest.raises(graphc.OutOfMemoryError, match="Nothing was updated"):
        patched.setattr(_comparison, "_distance", lambda got, want: torch.empty(TOO_MANY, dtype=torch.uint8))
        twins.step(*clicks(0, 2))
    assert_close(twins.step(*clicks(0, 2)), twins.eager(1, *clicks(0, 2)).detach())
    twins.compare()


def test_an_earlier_capture_gives_up_its_scratch_and_still_serves():
    model = torch.nn.Sequential(torch.nn.Linear(8, 64), torch.nn.BatchNorm1d(64)).eval()
    predict, x = compile_forward(model, lambda model, x, turn: model(x).softmax(0) * turn), torch.randn(300, 8)
    predict(x, 1)
    [[runner]] = predict._captures[0].function._runners.values()
    assert runner.machine._blocks
    predict(x, 2)
    assert not runner.machine._blocks
    torch.testing.assert_close(predict(x, 1), model(x).softmax(0))
    assert predict.captures == 2
