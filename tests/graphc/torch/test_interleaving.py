"""Compiled steps, mixed at random with all else that a training loop does, agree with a purely eager twin."""

import copy
import os
import random

import pytest
import torch

import graphc
from graphc.torch import compile_forward
from tests.support.twins import Clicks, Twins, assert_close, clicks

optim = torch.optim
FIRST = int(os.environ.get("GRAPHC_TEST_SEED", 0))
OPTIMIZERS = [
    lambda model: optim.Adam(model.parameters(), 0.02, eps=1e-3, weight_decay=0.01),
    lambda model: optim.SGD(model.parameters(), 0.05, momentum=0.8, dampening=0.2),
    lambda model: optim.Adagrad(model.parameters(), 0.05, lr_decay=0.1, eps=1e-3),
    lambda model: optim.AdamW(model.parameters(), 0.02, eps=1e-3, amsgrad=True),
    lambda model: optim.RMSprop(model.parameters(), 0.01, eps=1e-3, momentum=0.5),
]


@pytest.mark.filterwarnings("ignore:Detected call of", "ignore::graphc.torch.RecaptureWarning")
@pytest.mark.parametrize("k", [0, *(pytest.param(k, marks=pytest.mark.slow) for k in range(1, 10))])
def test_any_order_of_events_gives_the_eager_twins_results(k):
    rng = random.Random(FIRST + k)
    twins = Twins(Clicks(norm=True).double(), make_optimizer=OPTIMIZERS[k % 5], clip_grad_norm=rng.choice([None, 0.3]))
    predict, view = compile_forward(twins.model), twins.model.out.bias.detach()
    sides = list(zip(twins.models, twins.optimizers, strict=True))
    schedulers = [optim.lr_scheduler.ExponentialLR(optimizer, 0.8) for optimizer in twins.optimizers]
    saved = copy.deepcopy((twins.twin.state_dict(), twins.twin_optimizer.state_dict()))
    events = ["step"] * 8 + ["eager", "predict", "schedule", "mode", "save", "load"]
    events += ["edit", "move", "freeze", "forget", "bad"]
    for event in rng.choices(events, k=60):
        ids, labels = clicks(rng.getrandbits(32), rng.randint(2, 9))
        labels = labels.double()
        if event == "step":
            twins(ids, labels)
        elif event == "predict":
            assert_close(predict(ids), twins.twin(ids).detach())
        elif event == "save":
            saved = copy.deepcopy((twins.model.state_dict(), twins.optimizer.state_dict()))
        elif event == "bad":
            with pytest.raises(graphc.IdError):
                twins.step(ids + 20, labels)
        for side, (model, optimizer) in enumerate(sides):
            if event == "eager":
                twins.eager(side, ids, labels)
            elif event == "schedule":
                schedulers[side].step()
            elif event == "mode":
                model.train(not model.training)
            elif event == "load":
                model.load_state_dict(saved[0]), optimizer.load_state_dict(copy.deepcopy(saved[1]))
            elif event == "edit":
                model.table.weight.data[ids[0]] = 0.5
            elif event == "move":
                model.table.weight.data = model.table.weight.data * 0.9
            elif event == "freeze":
                model.out.weight.requires_grad_(not model.out.weight.requires_grad)
            elif event == "forget" and k % 5 != 2:
                optimizer.state.pop(model.table.weight, None)
        twins.compare()
        assert_close(view, twins.twin.out.bias.detach())
