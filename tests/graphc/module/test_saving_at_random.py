"""Random histories of training, saving, failing and loading, after each event of which every checkpoint still loads.

GRAPHC_FUZZ_EXAMPLES=N runs N histories with fresh seeds.
"""

import contextlib
import copy
import errno
import hashlib
import itertools
import os
import secrets
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest

import graphc
from graphc import nd, sym
from graphc._files import container
from graphc.io import DataBatch
from graphc.module import Module

_FRESH = int(os.environ.get("GRAPHC_FUZZ_EXAMPLES", "0"))
SEEDS = [secrets.randbits(32) for _ in range(_FRESH)] or range(4)
EPOCHS, HEIGHT = 6, 4200  # a plain table of that height is large enough to be saved in part


def network(factor):
    keys, keyed = sym.Variable("data"), sym.KeyedTable("keyed", 16, min_count=2, max_rows=30)
    plain = sym.Variable("plain", shape=(HEIGHT, 16), stype="row_sparse", init="uniform")
    return sym.LinearRegressionOutput((keyed[keys] + plain[keys]) * factor + sym.var("bias", shape=(16,)), name="fit")


GRAPHS = [network(factor) for factor in (0.5, 0.25)]


def ready(module):
    module.bind([("data", (8,))], [("fit_label", (8, 16))])
    module.init_params()
    module.init_optimizer(optimizer=graphc.optimizer.AdaGrad(learning_rate=0.1))
    return module


def digest(arrays):
    """Of all that resumed training depends on, which for a keyed table is also its slots, stamps and candidates."""
    found = hashlib.sha1()
    for name, array in sorted(arrays.items()):
        parts = [array.asnumpy()] if array.stype == "default" else [array.indices.asnumpy(), array.data.asnumpy()]
        for part in parts + (list(array._store.index.roster()) if name == "keyed" else []):
            found.update(np.asarray(part).tobytes())
    return found.hexdigest()


class Held(NamedTuple):
    graph: str
    params: str
    states: str | None


def held_by(module, with_states=True):
    by_weight = module.executor.optimizer_states
    states = digest({f"history({name})": its["history"] for name, its in by_weight.items()}) if with_states else None
    return Held(module.symbol.tojson(), digest(module.get_params()[0]), states)


class Disk:
    """Calls `before` ahead of every write, sync and rename."""

    def __init__(self, monkeypatch):
        self.before, write, replace = lambda: None, container.write, os.replace
        monkeypatch.setattr(container, "write", lambda file, contents: write(Watched(file, self), contents))
        monkeypatch.setattr(os, "fsync", lambda descriptor: self.before())
        monkeypatch.setattr(os, "replace", lambda *paths: (self.before(), replace(*paths)))

    @contextlib.contextmanager
    def calling(self, before):
        self.before = before
        try:
            yield
        finally:
            self.before = lambda: None


class Watched:
    def __init__(self, file, disk):
        self.file, self.disk, self.seek, self.seekable = file, disk, file.seek, file.seekable

    def write(self, data):
        self.disk.before()
        return self.file.write(data)


class Run:
    """`saved` is what each epoch has to load as, and `bases` the epoch that it builds on."""

    def __init__(self, seed, folder, disk):
        graphc.random.seed(seed)
        self.random, self.folder, self.disk = np.random.default_rng(seed), folder, disk
        self.prefix, self.module = folder / "m", ready(Module(GRAPHS[0]))
        self.saved, self.bases, self.kept = {}, {}, copy.deepcopy(self.module.get_params())
        folder.mkdir()

    def step(self):
        keys = self.random.integers(0, 25, 8) + 20 * self.random.integers(3)
        self.module.forward_backward(
            DataBatch([nd.array(keys, dtype="int64")], [nd.array(self.random.random((8, 16)))])
        )
        self.module.update()

    def train(self):
        for _ in range(self.random.integers(1, 5)):
            self.step()

    def edit(self):
        params = self.module.get_params()[0]
        params["keyed"].evict(int(self.random.integers(1, 6)))
        params["keyed"][self.random.integers(0, 80, 3)] = self.random.random()
        if self.random.random() < 0.3:
            params["plain"][int(self.random.integers(HEIGHT))] = self.random.random()

    def keep_or_restore(self):
        if self.random.random() < 0.4:
            self.kept = copy.deepcopy(self.module.get_params())
        else:
            self.module.set_params(*self.kept)

    def load(self):
        """As a new module, or into an old one or one of any graph, in either order."""
        if not (epochs := [epoch for epoch, held in self.saved.items() if held.states]):
            return
        epoch, way = int(self.random.choice(epochs)), self.random.integers(3)
        if way == 0:
            self.module = ready(Module.load(self.prefix, epoch, True))
        else:
            self.module = self.module if way == 1 else ready(Module(GRAPHS[self.random.integers(2)]))
            loads = {"params": self.module.load_params, "states": self.module.load_optimizer_states}
            for suffix in self.random.permutation(list(loads)):
                loads[suffix](f"{self.prefix}-{epoch:04d}.{suffix}")
        assert held_by(self.module)[1:] == self.saved[epoch][1:]

    def found(self, epoch, with_states):
        module = Module.load(self.prefix, epoch, with_states)
        states = digest(nd.load(f"{self.prefix}-{epoch:04d}.states")) if with_states else None
        return Held(module.symbol.tojson(), digest(module.get_params()[0]), states)

    def check(self):
        for epoch, held in self.saved.items():
            assert self.found(epoch, bool(held.states)) == held

    def files(self):
        return {path.name: path.stat().st_ino for path in self.folder.iterdir()}

    def chosen(self):
        """The arguments of a save. One that would lose a later epoch is tried, and has to be refused."""
        while True:
            epoch, with_states = int(self.random.integers(EPOCHS)), bool(self.random.random() < 0.85)
            earlier = [other for other in self.saved if other < epoch]
            since = int(self.random.choice(earlier)) if earlier and self.random.random() < 0.7 else None
            if epoch not in self.bases.values():
                for later in (k for k, held in self.saved.items() if k > epoch and not held.states):
                    for path in self.folder.glob(f"m-{later:04d}.states*"):  # an earlier save's, which may build on it
                        path.unlink()
                return epoch, with_states, since
            before = self.files()
            with pytest.raises(ValueError, match="holds only the changes since it"):
                self.module.save_checkpoint(self.prefix, epoch, with_states, since=since)
            assert self.files() == before

    def call(self, epoch, with_states, since):
        self.module.save_checkpoint(self.prefix, epoch, with_states, since=since)

    def record(self, epoch, since, held):
        self.saved[epoch], self.bases[epoch] = held, since

    def save(self):
        epoch, with_states, since = self.chosen()
        self.call(epoch, with_states, since)
        self.record(epoch, since, held_by(self.module, with_states))

    def settle(self, epoch, with_states, since, old_identity):
        """After a save that did not return, the epoch is what it was, or all that was to be saved."""
        if self.identity(epoch) != old_identity:
            self.record(epoch, since, held_by(self.module, with_states))
        if epoch in self.saved:
            assert self.found(epoch, bool(self.saved[epoch].states)) == self.saved[epoch]

    def identity(self, epoch):
        header = graphc._files.headers.peek(f"{self.prefix}-{epoch:04d}.params")
        return header and header.identity

    def save_on_a_failing_disk(self):
        """The first write fails, then the second, and so on to the last rename."""
        chosen = self.chosen()
        for fatal in itertools.count():
            calls, before, files = itertools.count(), self.identity(chosen[0]), self.files()

            def fail(calls=calls, fatal=fatal):
                if next(calls) == fatal:
                    raise OSError(errno.ENOSPC, "No space left on device")

            try:
                with self.disk.calling(fail):
                    self.call(*chosen)
            except graphc.GraphcError as error:
                assert error.errno == errno.ENOSPC
                assert not [name for name in self.files().keys() - files.keys() if name.endswith(".tmp")]
            if self.files() != files:
                self.settle(*chosen, before)
            if next(calls) <= fatal:
                assert self.saved[chosen[0]] == held_by(self.module, chosen[1])
                return

    def save_and_be_killed(self):
        """Each state of the folder that a kill could leave is checked, and the run goes on from one of them."""
        chosen, left = self.chosen(), {}
        before, known = self.identity(chosen[0]), (dict(self.saved), dict(self.bases))

        def note_folder():
            visible = frozenset(item for item in self.files().items() if not item[0].startswith("."))
            if visible not in left:
                left[visible] = shutil.copytree(self.folder, f"{self.folder}{len(left)}", copy_function=os.link)

        with self.disk.calling(note_folder):
            self.call(*chosen)
        for folder in self.random.permutation(list(left.values())):
            shutil.rmtree(self.folder)
            os.rename(folder, self.folder)
            self.saved, self.bases = map(dict, known)
            self.settle(*chosen, before)

    def save_while_another_thread_trains(self):
        epoch, with_states, since = self.chosen()
        steps, done = [held_by(self.module, with_states)], threading.Event()
        random, self.random = self.random, self.random.spawn(1)[0]  # the number of steps is up to the scheduler

        def train():
            while not done.is_set():
                self.step()
                steps.append(held_by(self.module, with_states))

        with ThreadPoolExecutor(1) as pool, self.disk.calling(lambda: time.sleep(0.001)):
            training = pool.submit(train)
            try:
                self.call(epoch, with_states, since)
            finally:
                done.set()
            training.result()
        self.random = random
        assert (found := self.found(epoch, with_states)) in steps
        self.record(epoch, since, found)

    def delete_the_last(self):
        if self.saved:
            del self.saved[epoch := max(self.saved)], self.bases[epoch]
            for path in self.folder.glob(f"m-{epoch:04d}.*"):
                path.unlink()


EVENTS = {
    Run.train: 8,
    Run.edit: 3,
    Run.keep_or_restore: 3,
    Run.load: 4,
    Run.save: 6,
    Run.save_on_a_failing_disk: 1,
    Run.save_and_be_killed: 3,
    Run.save_while_another_thread_trains: 2,
    Run.delete_the_last: 1,
}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.slow
def test_a_checkpoint_that_was_reported_as_saved_is_never_lost(seed, tmp_path, monkeypatch):
    run = Run(seed, tmp_path / "run", Disk(monkeypatch))
    events = [event for event, count in EVENTS.items() for _ in range(3 * count)]
    for event in run.random.permutation(events):
        files = run.files()
        event(run)
        if run.files() != files:
            run.check()
