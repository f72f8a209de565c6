import numpy as np
import pytest
import torch
from torch import nn

import graphc
from graphc.torch import compile_forward
from tests.support.onnx_runs import RUN_FAILED, exported, run

pytestmark = pytest.mark.slow


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.items, self.norm, self.head = nn.Embedding(10, 4), nn.BatchNorm1d(4), nn.Linear(4, 1)

    def forward(self, item, seen):
        score = self.head(self.norm(self.items(item) * self.items(seen).mean(1))).squeeze(1)
        return {"click": score.sigmoid(), "total": score.sum()}


def batch(rows, width=3):
    return {"item": torch.randint(10, (rows,)), "seen": torch.randint(10, (rows, width))}


def arrays(tensors):
    return {name: x.numpy() for name, x in tensors.items()}


def test_the_file_has_the_present_weights_and_takes_other_sizes(tmp_path):
    model = Model().eval()
    predict = compile_forward(model)
    predict(**batch(5))
    model.head.weight.data = torch.randn(1, 4)
    session = exported(predict, tmp_path)
    for given in (batch(1), batch(9, 6)):
        found = run(session, **arrays(given))
        for name, expected in model(**given).items():
            np.testing.assert_allclose(found[f"output[{name!r}]"], expected.detach(), rtol=1e-5, strict=True)


def test_a_size_that_the_code_depends_on_is_fixed(tmp_path):
    model = Model().eval()
    predict = compile_forward(model, lambda m, item, seen: m(item, seen)["click"] * (2 if item.shape[0] > 3 else 1))
    expected = predict(**(given := batch(5)))
    with pytest.warns(UserWarning, match="only some batch sizes of 'item'"):
        session = exported(predict, tmp_path)
    np.testing.assert_allclose(run(session, **arrays(given))["output"], expected, rtol=1e-5)
    with pytest.raises(RUN_FAILED):
        run(session, **arrays(batch(2)))


def test_a_branch_on_values_is_not_taken_for_granted(tmp_path):
    predict = compile_forward(nn.Linear(2, 1), lambda model, x: model(x) if x.sum() > 0 else -model(x))
    predict(torch.ones(3, 2))
    with pytest.raises(graphc.UnsupportedError, match="torch.where"):
        exported(predict, tmp_path)


def test_what_is_not_ready_says_what_to_do(tmp_path):
    predict = compile_forward(model := Model())
    with pytest.raises(graphc.InvalidValueError, match="Call it with a batch"):
        exported(predict, tmp_path)
    predict(**batch(5))
    with pytest.raises(graphc.UnsupportedError, match=r"model\.eval\(\)"):
        exported(predict, tmp_path)
    model.eval()
    with pytest.raises(graphc.InvalidValueError, match="training.* has changed"):
        exported(predict, tmp_path)
