from dataclasses import replace

import numpy as np
import pytest

from benchmarks.peers.zoo import data
from benchmarks.peers.zoo.models import MODELS
from benchmarks.serving import predictor, shrunk
from tests.support.onnx_runs import exported, run


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.sampled(7)
def test_a_model_agrees_with_onnx_runtime_at_other_batch_sizes(name, tmp_path):
    given = data.make(replace(shrunk(MODELS[name]), batch=7))
    exe = predictor(given, 4)
    session = exported(exe, tmp_path)
    for rows in (7, 1):
        feed = {key: values[:rows] for key, values in given.batches[0].items()}
        [got] = run(session, **feed).values()
        np.testing.assert_allclose(got, exe.forward(**feed)[0].asnumpy(), rtol=1e-4, atol=1e-5, equal_nan=False)
