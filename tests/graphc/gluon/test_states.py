"""`Trainer.save_states` and `load_states`."""

import numpy as np
import pytest

import graphc
from graphc import autograd, gluon, nd
from graphc.gluon import nn
from graphc.lr_scheduler import FactorScheduler
from graphc.optimizer import SGD, AdaGrad, Adam


def started(optimizer):
    net = nn.Sequential()
    net.add(nn.KeyedEmbedding(2), nn.Dense(1, in_units=2))
    net.initialize()
    return net, gluon.Trainer(net.collect_params(), optimizer)


def train(net, trainer, keys):
    with autograd.record():
        loss = (net(nd.array(keys, dtype="int64")) - 1) ** 2
    loss.backward()
    trainer.step(len(keys))
    return net(nd.array([1, 2, 3], dtype="int64")).tolist()


def schedule(update):
    return 0.5 / update


OPTIMIZERS = {  # the one that is saved, and the one that the next trainer is made with
    "options": (lambda: SGD(learning_rate=0.1, momentum=0.9), SGD),
    "a schedule": (lambda: Adam(learning_rate=0.1, lr_scheduler=FactorScheduler(1, 0.5)), Adam),
    "one's own schedule": (lambda: Adam(beta1=0.5, lr_scheduler=schedule), lambda: Adam(lr_scheduler=schedule)),
    "parts": (
        lambda: {"*bias": Adam(learning_rate=0.3), "*": AdaGrad(learning_rate=0.2)},
        lambda: {"*bias": Adam(), "*": AdaGrad()},
    ),
}


@pytest.mark.parametrize("states_first", [False, True])
@pytest.mark.parametrize("kind", OPTIMIZERS)
@pytest.mark.sampled(3)
def test_training_goes_on_with_the_saved_settings_and_states_in_either_order(kind, states_first, tmp_path):
    (net, trainer), (twin, other) = (started(make()) for make in OPTIMIZERS[kind])
    train(net, trainer, [1, 2])
    net.save_parameters(tmp_path / "params"), trainer.save_states(tmp_path / "states")
    loads = [lambda: twin.load_parameters(tmp_path / "params"), lambda: other.load_states(tmp_path / "states")]
    for load in loads[:: -1 if states_first else 1]:
        load()
    np.testing.assert_equal(train(twin, other, [2, 3]), train(net, trainer, [2, 3]))


def test_a_learning_rate_that_was_set_by_hand_is_restored(tmp_path):
    (_, trainer), (_, other) = started(Adam(learning_rate=0.1)), started(Adam(learning_rate=0.1))
    trainer.set_learning_rate(0.001)
    trainer.save_states(tmp_path / "states")
    other.load_states(tmp_path / "states")
    assert other.learning_rate == 0.001


def test_a_file_that_is_refused_leaves_the_settings(tmp_path):
    started(Adam(beta1=0.5, lr_scheduler=schedule))[1].save_states(tmp_path / "states")
    _, trainer = started(Adam(learning_rate=0.1))
    with pytest.raises(graphc.FormatError, match="Give the trainer that lr_scheduler"):
        trainer.load_states(tmp_path / "states")
    assert (trainer.learning_rate, trainer.optimizer.beta1) == (0.1, 0.9)
