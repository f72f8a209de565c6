"""Threads and processes. The pool is the process's, so each case has a process of its own."""

import hashlib
import multiprocessing
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

import graphc
from graphc import nd, sym
from graphc.runtime.jit import native
from graphc.runtime.memory import buffers
from tests.support import child
from tests.support import click_model as model

ROWS = 5000


def feed(seed):
    return model.batch(seed, size=1500, rows=ROWS)


def trainer(optimizer=None):
    exe = model.bound(rows=ROWS, width=33, optimizer=optimizer or graphc.optimizer.AdaGrad(learning_rate=0.01))
    for name in ("table", "head"):  # threads that bind at once would draw different values
        exe.arg_dict[name][:] = np.random.default_rng(0).normal(0, 0.5, exe.arg_dict[name].shape).astype("float32")
    return exe


def digest(*arrays):
    return hashlib.sha256(b"".join(array.asnumpy().tobytes() for array in arrays)).hexdigest()


def train(exe=None, seeds=range(8)):
    exe = exe or trainer()
    for seed in seeds:
        exe.step(**feed(seed))
    return digest(exe.arg_dict["table"], exe.arg_dict["head"], *exe.outputs)


def print_digests():
    print(train(), train(trainer(model.sgd(momentum=0.9, wd=0.01, rescale_grad=0.001, clip_global_norm=0.1))))
    x = sym.var("x", stype="csr")
    hidden = sym.Dropout(sym.tanh(sym.dot(x, sym.var("w", shape=(ROWS, 19), init=graphc.init.Normal(1)))), p=0.3)
    exe = sym.Group([sym.softmax(hidden).square().sum(), hidden.mean(axis=0)]).simple_bind(x=(1501, ROWS))
    exe.forward(True, x=scipy.sparse.random(1501, ROWS, 0.004, "csr", "float32", np.random.default_rng(0)))
    exe.backward()
    values = nd.random.normal(shape=(300_001,))
    square = values[:90_000].reshape((300, 300))
    np.testing.assert_allclose((square @ square).asnumpy(), square.asnumpy() @ square.asnumpy(), atol=1e-3)
    print(digest(*exe.outputs, exe.grad_dict["w"], values.sum(), values.exp(), values.norm()))


@pytest.mark.generated
@pytest.mark.slow
def test_any_number_of_threads_gives_the_same_bits():
    first, *others = (child.run(print_digests, GRAPHC_NUM_THREADS=count) for count in (1, 2, 5))
    assert len(first.split()) == 3 and others == [first, first]


def check_a_dense_layer():
    x, w, head = (np.random.default_rng(k).normal(size=s) for k, s in enumerate([(301, 130), (130, 75), (301, 75)]))
    exe = sym.dot(sym.var("x"), sym.var("w")).simple_bind(x=x.shape, w=w.shape)
    [product] = exe.forward(True, x=x, w=w)
    exe.backward([nd.array(head)])
    for found, wanted in [(product, x @ w), (exe.grad_dict["x"], head @ w.T), (exe.grad_dict["w"], x.T @ head)]:
        np.testing.assert_allclose(found.asnumpy(), wanted, atol=1e-3)


@pytest.mark.parametrize("threads", [2, 3])
@pytest.mark.sampled(2)
def test_a_layers_two_gradients_are_right_whether_or_not_the_threads_divide_them(threads):
    child.run(check_a_dense_layer, GRAPHC_NUM_THREADS=threads)


def wait_for_a_word(address):
    native.atomic_swap(address + 8, 1)
    while not native.atomic_load(address):
        native.pause()
    return 0


def python_threads():
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(lambda k: train(seeds=range(k, k + 20)), range(4)))
        assert found == [train(seeds=range(k, k + 20)) for k in range(4)]

        sums = threads.map(lambda k: [(nd.ones(50_000) * k).sum().asscalar() for _ in range(30)], range(4))
        assert list(sums) == [[50_000 * k] * 30 for k in range(4)]

        shared = trainer()
        list(threads.map(lambda k: [shared.step(**feed(0)) for _ in range(10)], range(4)))
        assert train(shared, []) == train(seeds=[0] * 40)

        # Only a thread that runs while compiled code does can end the wait.
        words = np.zeros(2, "int64")
        waiting = threads.submit(native.function(wait_for_a_word, 1), buffers.address(words))
        while not words[1]:
            time.sleep(0.001)
        words[0] = 1
        assert waiting.result() == 0


@pytest.mark.slow
def test_python_threads_work_at_once_and_take_turns_on_one_executor():
    child.run(python_threads, GRAPHC_NUM_THREADS=2)


def reading_while_training():
    sys.setswitchinterval(1e-5)
    exe, twin = (trainer(model.sgd(momentum=0.9, rescale_grad=0.01)) for _ in range(2))
    training = threading.Thread(target=train, args=(exe, range(150)))
    training.start()
    while training.is_alive():
        exe.arg_dict["table"].asnumpy()
    train(twin, range(150))
    model.assert_close(exe.arg_dict["table"], twin.arg_dict["table"].asnumpy())


@pytest.mark.slow
def test_a_thread_that_reads_a_weight_does_not_disturb_training():
    child.run(reading_while_training, GRAPHC_NUM_THREADS=2)


def children():
    exe, busy, stop = trainer(), trainer(), threading.Event()
    train(exe, range(4))
    expected = train()

    def keep_the_pool_busy():
        while not stop.is_set():
            train(busy)

    background = threading.Thread(target=keep_the_pool_busy, daemon=True)
    background.start()
    for _ in range(5):
        if not (pid := os.fork()):
            signal.alarm(120)
            os._exit(train(exe, range(4, 8)) != expected or train() != expected)
        assert os.waitpid(pid, 0)[1] == 0
    stop.set()
    background.join()
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(train) == expected
    assert train(exe, range(4, 8)) == expected


@pytest.mark.slow
def test_a_child_made_by_fork_or_spawn_after_a_step_can_train():
    child.run(children, GRAPHC_NUM_THREADS=3)


def idle_threads():
    def switches_and_states():
        lines = [(task / "status").read_text().splitlines() for task in workers]
        return [line for status in lines for line in status if line.startswith("State") or "ctxt_switches" in line]

    exe = trainer()
    before = set(Path("/proc/self/task").iterdir())
    train(exe)
    workers = set(Path("/proc/self/task").iterdir()) - before
    assert len(workers) == 2
    for _ in range(100):
        first = switches_and_states()
        time.sleep(0.1)
        if first == switches_and_states() and sum("sleeping" in line for line in first) == 2:
            return
    raise AssertionError(f"the threads are awake: {first}")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.slow
def test_idle_threads_sleep():
    child.run(idle_threads, GRAPHC_NUM_THREADS=3, OPENBLAS_NUM_THREADS=1)


def interrupted_steps():
    exe, twin = (trainer(model.sgd(momentum=0.9, rescale_grad=0.01)) for _ in range(2))
    train(exe, [0])
    count_step = exe._function.training.count_step

    def interrupt_first(*arguments):
        signal.raise_signal(signal.SIGTERM)
        signal.raise_signal(signal.SIGINT)
        count_step(*arguments)

    exe._function.training.count_step = interrupt_first
    signal.signal(signal.SIGINT, signal.default_int_handler)
    saved = []
    signal.signal(signal.SIGTERM, lambda *details: saved.append(exe.arg_dict["table"].asnumpy()))
    for seed in (1, 2):
        with pytest.raises(KeyboardInterrupt):
            exe.step(**feed(seed))
    train(twin, range(3))
    model.assert_close(exe.arg_dict["table"], twin.arg_dict["table"].asnumpy())
    model.assert_close(twin.arg_dict["table"], saved[1])
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.slow
def test_a_signal_in_a_step_loses_no_update_that_was_put_off():
    child.run(interrupted_steps)
