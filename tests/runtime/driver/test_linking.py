from types import SimpleNamespace

import numpy as np
import pytest

from graphc import sym
from graphc.runtime.codegen import steps
from graphc.runtime.driver import linking
from graphc.runtime.jit import engine


@pytest.fixture
def generated(monkeypatch):
    found = []  # a patch of the generator itself would turn the cache off
    spy = SimpleNamespace(generate=lambda step, *others: found.append(step) or steps.generate(step, *others))
    monkeypatch.setattr(linking, "steps", spy)
    return found


def check(name, scale, start):
    x, w = sym.Variable(name), sym.Variable("w", shape=(24, 24))
    values, weight = np.arange(64.0 * 30).reshape(64, 30) % 5, np.eye(24)[::-1]
    exe = (x[:, start : start + 24] @ w * scale).simple_bind(grad_req="null", **{name: values.shape})
    [found] = exe.forward(**{name: values, "w": weight})
    np.testing.assert_array_equal(found.asnumpy(), values[:, start : start + 24] @ weight * scale)


def test_a_step_that_was_met_before_is_not_written_out_again(generated):
    for scale, start in [(2, 1), (3, 1), (2, 4)]:
        check("x", scale, start)
        generated.clear()
        check("renamed", scale, start)
        assert not generated


def test_a_note_whose_code_has_left_the_cache_is_a_miss(generated, monkeypatch):
    check("x", 2, 1)
    generated.clear()
    find = engine.find
    monkeypatch.setattr(engine, "find", lambda key: find(key) if generated else None)
    check("x", 2, 1)
    assert generated
