"""Adam's untouched rows catch up to what the dense optimizer would hold."""

import numpy as np
import pytest

import graphc
from graphc import sym

ROWS = 400


def schedule(step):
    return 0.01 * min(step / 300, 1) * (0.01 if 900 < step < 1200 else 1)


def bound(optimizer, dtype):
    table = sym.var("table_weight", shape=(ROWS, 3), dtype=dtype)
    loss = (table[sym.var("ids")] * sym.var("scale", dtype=dtype)).sum()
    return loss.simple_bind(ids=(4,), scale=(4, 3), optimizer=optimizer)


@pytest.mark.parametrize(
    ("name", "dtype", "betas", "steps"),
    [
        ("adamw", "float32", (0.9, 0.999), 2000),
        ("adam", "float64", (0.9, 0.999), 2000),
        ("adamw", "float64", (0.99, 0.9), 300),
        ("adamw", "float32", (0.5, 0.0), 40),
    ],
)
def test_adam_equals_the_dense_optimizer_with_warm_up_reads_and_a_resume(name, dtype, betas, steps):
    (beta1, beta2), rng, decay = betas, np.random.default_rng(0), 0.05 * (name == "adamw")
    options = {"lr_scheduler": schedule, "beta1": beta1, "beta2": beta2, "wd": decay, "lazy_update": False}
    exe = bound(graphc.optimizer.create(name, **options), dtype)
    assert not exe.fallback_report()
    w, m, v = rng.normal(size=(ROWS, 3)).astype(dtype).astype(float), np.zeros((ROWS, 3)), np.zeros((ROWS, 3))
    exe.arg_dict["table_weight"][:] = w
    for t in range(1, steps + 1):
        ids = (ROWS ** rng.random(4)).astype(int) - 1
        scale = (rng.normal(size=(4, 3)) * 10.0 ** -(ids % 4 * 3)[:, None]).astype(dtype)  # some are near epsilon
        exe.step(ids=ids, scale=scale)
        np.add.at(grad := np.zeros((ROWS, 3)), ids, scale)
        m, v = beta1 * m + (1 - beta1) * grad, beta2 * v + (1 - beta2) * grad**2
        root, lr = np.sqrt(1 - beta2**t), schedule(t)
        w = w * (1 - lr * decay) - lr * root / (1 - beta1**t) * m / (np.sqrt(v) + 1e-8 * (root if decay else 1))
        if t in (7, 700, steps):
            tolerance = 2e-5 if dtype == "float32" else 1e-11
            np.testing.assert_allclose(exe.arg_dict["table_weight"].asnumpy(), w, rtol=tolerance, atol=tolerance)
        if t == 1300:
            resumed = bound(graphc.optimizer.create(name, begin_num_update=t, **options), dtype)
            resumed.copy_params_from(exe.arg_dict)
            for state, values in exe.optimizer_states["table_weight"].items():
                resumed.optimizer_states["table_weight"][state][:] = values
            exe = resumed
