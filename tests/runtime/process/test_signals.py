import faulthandler
import signal
import sys

import numpy as np
import pytest

import graphc
from graphc import sym
from graphc.runtime.process.signals import Interrupts, uninterrupted
from tests.support import child


def signals_after_training():
    def handler(number, frame):
        print("handled", flush=True)

    signal.signal(signal.SIGTERM, handler)
    faulthandler.register(signal.SIGTERM, sys.stdout, chain=True)
    faulthandler.register(signal.SIGINT, sys.stdout)
    scores = sym.Variable("table", shape=(10, 1))[sym.Variable("data")]
    net = sym.LinearRegressionOutput(scores, sym.Variable("label"))
    ids, labels = np.arange(4), np.ones((4, 1), "float32")
    net.simple_bind(optimizer=graphc.optimizer.SGD(wd=0.1), data=(4,), label=(4, 1)).step(data=ids, label=labels)
    data = graphc.io.NDArrayIter({"data": ids}, {"label": labels}, batch_size=4)
    model = graphc.mod.Module(net, label_names=["label"])
    model.fit(data, num_epoch=1, eval_metric="mse", optimizer=graphc.optimizer.SGD(wd=0.1))
    assert signal.getsignal(signal.SIGTERM) is handler
    signal.raise_signal(signal.SIGTERM)
    signal.raise_signal(signal.SIGINT)
    uninterrupted(signal.raise_signal, signal.SIGTERM)


@pytest.mark.slow
def test_the_handlers_of_faulthandler_stay_through_a_step_and_a_fit():
    output = child.run(signals_after_training)
    assert (output.count("in signals_after_training"), output.count("handled")) == (3, 2)


@pytest.fixture
def events():
    noted = []

    def stop(number, frame):
        noted.append("stop")
        raise InterruptedError

    before = signal.signal(signal.SIGUSR1, stop), signal.signal(signal.SIGUSR2, lambda *_: noted.append("save"))
    yield noted
    signal.signal(signal.SIGUSR1, before[0])
    signal.signal(signal.SIGUSR2, before[1])


def test_every_handler_runs_after_the_outermost_call_even_if_one_raises(events):
    def work():
        uninterrupted(signal.raise_signal, signal.SIGUSR1)
        signal.raise_signal(signal.SIGUSR2)
        events.append("done")

    with pytest.raises(InterruptedError):
        uninterrupted(work)
    assert events == ["done", "stop", "save"]


def test_between_calls_a_signal_acts_at_once_and_a_new_handler_is_kept(events):
    with Interrupts():
        signal.raise_signal(signal.SIGUSR2)
        assert events == ["save"]
        signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    assert signal.getsignal(signal.SIGUSR2) is signal.SIG_IGN
