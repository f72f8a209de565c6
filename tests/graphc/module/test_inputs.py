import numpy as np
import pytest

from graphc import sym
from graphc.io import DataBatch, NDArrayIter
from graphc.module import Module

ROW_NUMBERS = {"w": np.arange(1000.0, dtype=np.float32)[:, None]}
NET = sym.MakeLoss(sym.var("w", shape=(1000, 1))[sym.var("data") % 1000])


@pytest.mark.parametrize(
    ("raw", "row"), [(np.array([16_777_217]), 217), (np.array([16_777_217.0]), 217), (np.array([2**63 - 1]), 807)]
)
def test_a_large_number_that_reaches_ids_is_exact_however_it_comes(raw, row, tmp_path):
    model = Module(NET)
    model.fit(NDArrayIter(raw), arg_params=ROW_NUMBERS, num_epoch=1, optimizer_params={"learning_rate": 1})
    assert np.flatnonzero(model.get_params()[0]["w"].asnumpy() != ROW_NUMBERS["w"]).tolist() == [row]
    model.save_checkpoint(tmp_path / "ids", 1)
    assert Module.load(tmp_path / "ids", 1).predict(raw).tolist() == [[row - 1]]

    wide = Module.load(tmp_path / "ids", 1).predict(NDArrayIter(raw, dtype="float64"))
    assert wide.tolist() == [[row - 1]]

    by_shape = Module(NET)
    by_shape.bind([("data", (1,))], for_training=False)  # a description's dtype is float32 by default
    by_shape.set_params(ROW_NUMBERS)
    by_shape.forward(DataBatch([raw]))
    assert by_shape.get_outputs()[0].tolist() == [[row]]
