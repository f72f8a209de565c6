import numpy as np
import pytest

import graphc
from graphc import lr_scheduler, optimizer
from graphc.optimizer._settings import described, rebuilt

OPTIONS = {
    "sgd": {"momentum": 0.7, "lr_scheduler": lr_scheduler.PolyScheduler(np.int64(9), pwr=3, warmup_steps=2)},
    "adagrad": {"eps": 0.1, "lr_scheduler": lr_scheduler.MultiFactorScheduler([1, 2], 0.5)},
    "groupadagrad": {"clip_gradient": 0.5, "lr_scheduler": lr_scheduler.CosineScheduler(5)},
    "rmsprop": {"centered": True, "gamma2": 0.5},
    "adam": {"beta1": 0.5, "begin_num_update": 3},
    "adamw": {"wd": 0.2, "lazy_update": False},
    "ftrl": {"lamda1": 0.3, "clip_global_norm": 2},
}


@pytest.mark.parametrize("name", OPTIONS)
def test_every_optimizer_is_rebuilt_with_its_options(name):
    original = optimizer.create(name, learning_rate=0.3, param_idx2name={0: "bias"}, **OPTIONS[name])
    original.set_lr_mult({0: 2})
    copy = rebuilt(described(original))
    assert (type(copy), copy.states, copy.lr_mult, copy.wd_mult) == (
        type(original),
        original.states,
        {0: 2},
        {"bias": 0},
    )
    for key in OPTIONS[name].keys() - {"centered", "lr_scheduler"}:
        assert getattr(copy, key) == OPTIONS[name][key]
    copy.num_update = original.num_update = 4
    assert copy.learning_rate == original.learning_rate


def test_a_subclass_is_not_described():
    class Adam(optimizer.Adam):
        pass

    assert described(Adam()) is None


@pytest.mark.parametrize(
    "damage",
    [
        {"class": "eval"},
        {"arguments": {"wd": "x"}},
        {"lr_mult": 3},
        {"schedule": {"class": "math", "arguments": {}}},
        {"schedule": {"class": "CosineScheduler", "arguments": {"max_update": 5, "final_lr": "x"}}},
        {"schedule": {"class": "PolyScheduler", "arguments": {"max_update": 5, "final_lr": float("nan")}}},
    ],
)
def test_damaged_settings_are_a_format_error(damage):
    with pytest.raises(graphc.FormatError, match="settings are not valid"):
        rebuilt(described(optimizer.SGD()) | damage)
