import copy
import functools
import itertools
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

import graphc
from graphc.torch import compile_forward, compile_step
from tests.support.twins import Clicks, Twins, click_loss, clicks, sgd


def refuses(error, match, model=None, loss_fn=click_loss, batch=None):
    """The first call raises, and changes nothing."""
    model = model or Clicks(norm=True)
    optimizer, before = torch.optim.Adam(model.parameters()), copy.deepcopy(model.state_dict())
    with pytest.raises(error, match=match):
        compile_step(model, loss_fn, optimizer)(*batch or clicks(0))
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert not optimizer.state


@pytest.mark.slow
def test_importing_graphc_does_not_import_pytorch():
    subprocess.run([sys.executable, "-c", "import sys, graphc; assert 'torch' not in sys.modules"], check=True)


def test_a_bad_batch_changes_nothing_and_training_goes_on():
    twins = Twins(Clicks(norm=True), make_optimizer=lambda model: torch.optim.Adam(model.parameters(), 0.1))
    twins(*clicks(0))
    ids, labels = clicks(1)
    bad = ids.clone()
    bad[2, 1] = 20
    for batch, error, match in [
        ((bad, labels), graphc.IdError, r"ids\[2, 1\] is 20, outside the range \[0, 20\).*twins.py"),
        ((ids, labels[:4]), ValueError, "size"),
        ((ids[:, :, None], labels), graphc.InvalidValueError, "twins.py"),
        ((ids.to("meta"), labels), graphc.UnsupportedError, "ids is on the device meta"),
        ((ids, labels.half()), graphc.UnsupportedError, "labels is torch.float16"),
        ((ids.numpy(), labels), graphc.InvalidTypeError, "ids is a NumPy array"),
        ((ids, labels.clone().requires_grad_()), graphc.UnsupportedError, "labels requires a gradient"),
    ]:
        with pytest.raises(error, match=match):
            twins.step(*batch)
        twins.compare()
    with torch.autocast("cpu"), pytest.raises(graphc.UnsupportedError, match="autocast"):
        twins.step(ids, labels)
    twins(ids, labels)


def test_a_bad_id_in_the_first_batch_is_an_id_error_with_the_line():
    refuses(graphc.IdError, r"twins.py:\d+ .*self.table\(ids\)", batch=clicks(0, ids=99))


def test_a_model_in_half_precision_is_refused():
    refuses(graphc.UnsupportedError, "table.weight is torch.bfloat16", Clicks().bfloat16())


class Reversed(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x.clone())
    backward = staticmethod(lambda context, grad: -grad)


def with_hook(model, ids, _):
    scores = model(ids)
    scores.register_hook(lambda grad: grad * 2)
    return scores.sum()


@pytest.mark.parametrize(
    "loss_fn, error, match",
    [
        (lambda model, ids, y: model(ids), graphc.InvalidValueError, r"the loss has shape \(6,\)"),
        (lambda model, ids, y: model(ids).sum().item(), graphc.InvalidTypeError, "loss_fn returns a float"),
        (lambda model, ids, y: model(ids).sum().detach(), graphc.InvalidValueError, "depends on none"),
        (lambda model, ids, y: model(ids).sum() * y.numpy().max(), graphc.UnsupportedError, r"(?s)y.numpy.*NumPy"),
        (lambda model, ids, y: model(ids).sum() * np.random.rand(), graphc.UnsupportedError, "numpy.random"),
        (lambda model, ids, y: Reversed.apply(model(ids)).sum(), graphc.UnsupportedError, "Reversed is a torch.auto"),
        (with_hook, graphc.UnsupportedError, r"register_hook\(\) would be skipped"),
        (
            lambda model, ids, y: torch.linalg.svdvals(model.table(ids)).sum() + torch.fft.fft(y).abs().sum(),
            graphc.UnsupportedError,
            r"(?s)test_errors.py.*svd.*test_errors.py.*fft",
        ),
    ],
)
@pytest.mark.sampled(2)
def test_what_cannot_be_compiled_is_named(loss_fn, error, match):
    refuses(error, match, loss_fn=loss_fn)


@pytest.mark.parametrize(
    "add",
    [
        lambda model, optimizer: model.out.register_forward_hook(lambda *args: None),
        lambda model, optimizer: model.out.register_full_backward_hook(lambda *args: None),
        lambda model, optimizer: model.out.bias.register_hook(lambda grad: grad * 2),
        lambda model, optimizer: model.out.bias.register_post_accumulate_grad_hook(lambda p: None),
        lambda model, optimizer: optimizer.register_step_post_hook(lambda *args: None),
        lambda model, optimizer: nn.modules.module.register_module_forward_pre_hook(lambda *args: None),
    ],
)
@pytest.mark.sampled(2)
def test_a_hook_that_would_be_skipped_is_an_error_whenever_it_is_added(add):
    twins = Twins(Clicks())
    twins(*clicks(0))
    for _ in range(2):
        with add(twins.model, twins.optimizer), pytest.raises(graphc.UnsupportedError, match="hook"):
            twins.step(*clicks(1))
        twins(*clicks(1))


@pytest.mark.filterwarnings("ignore:.*weight_norm")
def test_a_hook_that_changes_the_result_is_compiled():
    twins = Twins(Clicks())
    for model in twins.models:
        model.out.register_forward_hook(lambda module, inputs, output: output * 2)
        nn.utils.spectral_norm(model.out)
    twins.twin.load_state_dict(twins.model.state_dict())
    for seed in range(3):
        twins(*clicks(seed))
    assert twins.step.captures == 1


class Halving(torch.optim.SGD):
    def step(self):
        super().step()


def test_bad_arguments_are_refused_at_once():
    model = Clicks()
    for arguments, error, match in [
        ((click_loss, torch.optim.NAdam(model.parameters())), graphc.UnsupportedError, "NAdam.step cannot.*AdamW"),
        ((click_loss, Halving(model.parameters())), graphc.UnsupportedError, "Halving.step"),
        ((click_loss, "adam"), graphc.InvalidTypeError, "optimizer is 'adam'"),
        ((click_loss, [sgd(model), sgd(model.out)]), graphc.InvalidValueError, "twice"),
        ((nn.MSELoss(), sgd(model)), graphc.InvalidTypeError, "lambda model, x, y"),
        ((click_loss, sgd(model), -1), graphc.InvalidValueError, "clip_grad_norm is -1"),
    ]:
        with pytest.raises(error, match=match):
            compile_step(model, *arguments)


def test_two_parameters_in_one_memory_are_refused():
    model = Clicks()
    model.out.weight = nn.Parameter(model.table.weight.data[:1])
    refuses(graphc.UnsupportedError, "two tensors in the same memory", model)


@pytest.mark.slow
def test_a_gradient_that_differs_from_pytorchs_is_an_error_that_names_the_parameter():
    def loss_fn(model, ids, labels):
        bias = model.out.bias.sum()
        return click_loss(model, ids, labels) + (bias.detach() if torch.compiler.is_exporting() else bias)

    refuses(
        graphc.UnsupportedError,
        r"updated:\n  the gradient of out.bias is off by 1, .*test_errors.py.*\nEither",
        None,
        loss_fn,
    )


def test_numbers_that_a_capture_would_freeze_are_an_error():
    rng = np.random.default_rng(0)
    refuses(graphc.UnsupportedError, "draws from rng", loss_fn=lambda model, ids, _: model(ids).sum() * rng.random())
    assert rng.random() == np.random.default_rng(0).random()
    count = itertools.count(1)
    refuses(graphc.UnsupportedError, "changes count", loss_fn=lambda model, ids, _: model(ids).sum() * next(count))
    draw = functools.partial(next, count)
    refuses(graphc.UnsupportedError, "the result is off", loss_fn=lambda model, ids, _: model(ids).sum() * draw())


def test_a_difference_that_rounding_explains_is_no_error():
    def loss_fn(model, x):
        edge = 1 + 2e-7 if torch.compiler.is_exporting() else 1 - 2e-7  # as two orders of a sum may differ
        return (model.weight * x - edge).relu().sum()

    model = nn.Linear(1, 1)
    nn.init.ones_(model.weight)
    assert compile_step(model, loss_fn, sgd(model))(torch.ones(1)) == 0


@pytest.mark.parametrize("duplicate", [pickle.dumps, copy.copy, copy.deepcopy])
def test_a_compiled_function_is_not_copied(duplicate):
    model = Clicks()
    for function in compile_step(model, click_loss, sgd(model)), compile_forward(model):
        with pytest.raises(graphc.UnsupportedError, match="Send the model"):
            duplicate(function)
