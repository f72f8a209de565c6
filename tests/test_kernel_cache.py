"""What the tests compile stays out of the user's cache, and what a patched generator makes stays out of every cache."""

import numpy as np
import pytest

from graphc import sym
from graphc.runtime.jit import cache
from tests.support import child
from tests.support.iterations import count_iterations
from tests.support.patched_code import generator_is_patched


def run_tanh(length):
    exe = sym.tanh(sym.Variable("x")).simple_bind(grad_req="null", x=(length, 3))
    np.testing.assert_allclose(exe.forward(x=np.ones((length, 3)))[0].asnumpy(), np.tanh(1), rtol=1e-6)


@pytest.mark.slow
def test_a_run_of_the_tests_leaves_the_users_cache_alone(tmp_path):
    users, own = tmp_path / "users", tmp_path / "own"
    arguments = [f"{__file__}::test_an_entry_is_cached", "-o", f"cache_dir={own}"]
    child.run(f"import pytest; raise SystemExit(pytest.main({arguments}))", GRAPHC_CACHE_DIR=users)
    assert not users.exists() and any(own.rglob("an-entry"))


def test_an_entry_is_cached():
    cache.save("an-entry", b"code")
    assert cache.load("an-entry") == b"code"


def test_a_patch_takes_effect_though_the_step_is_cached_and_leaves_no_code_behind(monkeypatch, tmp_path):
    run_tanh(6000)  # which loads the driver, so that the empty cache below need not compile it
    monkeypatch.setenv("GRAPHC_CACHE_DIR", str(tmp_path))
    run_tanh(6000)
    entries = {path: path.read_bytes() for path in tmp_path.glob("*/*")}
    assert entries and not generator_is_patched()
    with monkeypatch.context() as patch:
        counts = count_iterations(patch)
        run_tanh(6000)
    assert sum(counts) >= 6000 * 3 // 64
    assert {path: path.read_bytes() for path in tmp_path.glob("*/*")} == entries
    assert not generator_is_patched()
