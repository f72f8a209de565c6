import threading

import numpy as np
import pytest
import scipy.sparse

import graphc
from graphc.io import DataBatch, DataDesc, DataIter, NDArrayIter, PrefetchingIter


class Refilling(DataIter):
    """Counts in one buffer, and fails at 3."""

    provide_data = (DataDesc("data", (1,)),)

    def __init__(self):
        self.buffer, self.second_is_made = np.zeros(1), threading.Event()

    def next(self):
        self.buffer += 1
        if self.buffer == 2:
            self.second_is_made.set()
        if self.buffer == 3:
            raise OSError("the third batch")
        return DataBatch([self.buffer])


def test_the_next_batch_is_made_unasked_and_does_not_overwrite_this_one():
    source = Refilling()
    first = PrefetchingIter(source).next()
    assert source.second_is_made.wait(60) and first.data[0].tolist() == [1]


def test_an_error_comes_at_its_own_batch():
    batches = PrefetchingIter([Refilling()])
    assert [batches.next().data[0][0] for _ in range(2)] == [1, 2]
    with pytest.raises(OSError, match="third"):
        batches.next()


def test_a_reset_in_the_middle_starts_again_with_storage_and_padding_kept():
    batches = PrefetchingIter(NDArrayIter(scipy.sparse.eye(5), np.arange(5), batch_size=2))
    batches.next()
    batches.reset()
    seen = [(batch.data[0].stype, batch.label[0].tolist(), batch.pad) for batch in batches]
    assert seen == [("csr", [0, 1], 0), ("csr", [2, 3], 0), ("csr", [4, 0], 1)]


def test_fit_learns_the_same_weights_through_it():
    def fitted(wrapped):
        net = graphc.sym.FullyConnected(graphc.sym.var("data"), num_hidden=2, name="fc")
        module = graphc.mod.Module(graphc.sym.SoftmaxOutput(net, name="softmax"))
        source = NDArrayIter(np.eye(6), np.arange(6) % 2, batch_size=2)
        module.fit(wrapped(source), num_epoch=2, initializer=graphc.init.Zero())
        return module.get_params()[0]["fc_weight"].asnumpy()

    plain = fitted(lambda source: source)
    assert plain.any()
    np.testing.assert_array_equal(fitted(PrefetchingIter), plain)


def test_several_iterators_are_refused():
    with pytest.raises(graphc.InvalidTypeError, match="one DataIter"):
        PrefetchingIter([Refilling(), Refilling()])
