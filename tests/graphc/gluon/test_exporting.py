"""A block that reads its batch size is exported for any."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphc
from graphc import gluon, nd
from graphc.gluon import nn


class Reads(gluon.HybridBlock):
    def __init__(self, function):
        super().__init__()
        self.table, self.function = nn.Embedding(8, 2), function

    def hybrid_forward(self, F, ids):
        return self.function(F, self.table(ids), ids.shape[0])


def ids(batch, width=3):
    return nd.array(np.arange(batch * width).reshape(batch, width) % 8)


def exported(function, folder):
    net = Reads(function)
    net.initialize()
    net(ids(2))
    net.export(folder / "net")
    symbol, weights, _ = graphc.model.load_checkpoint(folder / "net", 0)
    return symbol, weights, net.table.weight.data().asnumpy()


USES = {
    "flattened": lambda F, x, n: x.reshape((n, -1)),
    "rows": lambda F, x, n: x.reshape((n * 3, 2)).reshape((n, 2, 3)),
    "len": lambda F, x, n: x.reshape((len(x), x.shape[1] * 2)),
    "mean": lambda F, x, n: x.sum(axis=0) / n,
    "scaled": lambda F, x, n: (2 * n + 1) - x * (1 / n),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.sampled(2)
def test_the_checkpoint_serves_any_batch_size(use, tmp_path):
    symbol, weights, table = exported(USES[use], tmp_path)
    for batch in (1, 5):
        expected = USES[use](None, table[ids(batch).asnumpy().astype(int)], batch)
        assert_allclose(symbol.eval(data=ids(batch), **weights)[0].asnumpy(), expected, rtol=1e-5, strict=True)


def test_a_width_that_was_read_stays_as_it_was(tmp_path):
    symbol, weights, _ = exported(lambda F, x, n: x.sum(axis=1) / x.shape[1], tmp_path)
    with pytest.raises(graphc.ShapeError):
        symbol.eval(data=ids(2, 4), **weights)


@pytest.mark.parametrize(
    "use",
    [
        lambda F, x, n: x * n**2,
        lambda F, x, n: x + F.ones((n, 3, 2)),
        lambda F, x, n: x + np.ones((n, 3, 2), "float32"),
        lambda F, x, n: F.tanh(x) if n > 100 else x,
    ],
)
def test_any_other_use_of_the_batch_size_is_refused(use, tmp_path):
    with pytest.raises(graphc.UnsupportedError, match="batch size"):
        exported(use, tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_block_that_reads_a_shape_infers_its_parameters():
    class Scaled(nn.Dense):
        def hybrid_forward(self, F, x, **parameters):
            return super().hybrid_forward(F, x.reshape((x.shape[0], -1)), **parameters)

    net = Scaled(2)
    net.initialize()
    net(nd.ones((4, 3, 2)))
    assert net.weight.shape == (2, 6)
