import os
import signal
import threading
import time
import traceback

import networkx
import numpy as np
import pytest

import graphc
from graphc import sym
from graphc.runtime.process.forking import cached_property, new_lock
from tests.support import child
from tests.support.plans import planned


def in_a_forked_child(function):
    """The child's exit status. One that hangs is ended by its alarm."""
    if not (pid := os.fork()):
        signal.alarm(120)
        try:
            function()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    return os.waitpid(pid, 0)[1]


def fork_while_a_property_is_computed():
    inside, forked = threading.Event(), threading.Event()

    class Slow:
        @cached_property
        def value(self):
            inside.set()
            return threading.current_thread() is threading.main_thread() or forked.wait()

    threading.Thread(target=lambda: Slow().value).start()
    inside.wait()
    print(in_a_forked_child(lambda: Slow().value))
    forked.set()


def fork_while_locks_are_nested():
    locks, pair, inside = [new_lock() for _ in range(6)], [0, 0], threading.Event()

    def write():
        with locks[3]:
            pair[0] = 1
            inside.set()
            for lock in locks:
                time.sleep(0.02)
                with lock:
                    pass
            pair[1] = 1

    def read():
        with locks[3]:
            assert pair == [1, 1]

    threading.Thread(target=write).start()
    inside.wait()
    print(in_a_forked_child(read))


def fork_while_another_thread_binds_and_trains():
    def bind():
        loss = sym.MakeLoss(sym.Variable("w", shape=(50_000,), init=graphc.init.Zero()).sum())
        return loss.simple_bind(optimizer=graphc.optimizer.SGD(learning_rate=1))

    shared, stop = bind(), threading.Event()

    def work():
        while not stop.is_set():
            bind()
            for _ in range(200):
                shared.step()

    def use():
        bind().step()
        shared.step()
        assert np.ptp(shared.arg_dict["w"].asnumpy()) == 0

    threading.Thread(target=work).start()
    print({in_a_forked_child(use) for _ in range(8)})
    stop.set()


def fork_while_another_thread_is_inside_networkx():
    inside, view = threading.Event(), networkx.classes.digraph.AdjacencyView

    def slow_view(edges):
        if not inside.is_set():
            inside.set()
            time.sleep(0.5)
        return view(edges)

    def plan():
        planned(sym.Variable("w", shape=(5,)).sum())

    networkx.classes.digraph.AdjacencyView = slow_view  # which its cached properties make, under their lock
    threading.Thread(target=plan).start()
    assert inside.wait(60)
    print(in_a_forked_child(plan))


def test_a_cached_property_is_computed_once_for_each_instance():
    class Counted:
        @cached_property
        def value(self):
            return object()

    first, second = Counted(), Counted()
    assert first.value is first.value is not second.value


def test_a_child_can_compute_a_property_that_another_thread_was_computing():
    assert child.run(fork_while_a_property_is_computed) == "0\n"


def test_a_child_can_plan_though_another_thread_was_fusing():
    assert child.run(fork_while_another_thread_is_inside_networkx) == "0\n"


@pytest.mark.slow
def test_a_fork_waits_for_what_a_lock_guards_whatever_the_order_of_locks():
    assert child.run(fork_while_locks_are_nested) == "0\n"


@pytest.mark.slow
def test_a_child_can_bind_and_use_an_executor_that_another_thread_was_training():
    assert child.run(fork_while_another_thread_binds_and_trains) == "{0}\n"
