import ctypes
import platform
import re

import llvmlite
import llvmlite.binding
import pytest

import graphc
from graphc import sym
from graphc.runtime.codegen.steps import generate
from graphc.runtime.driver import linking
from graphc.runtime.jit import engine
from graphc.runtime.process import counters
from graphc.runtime.process.target import Target, older_cpus
from tests.support import child
from tests.support import click_model as model

X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"


@pytest.fixture(scope="module")
def kernels():
    """Those of a step with lookups, csr products, bitmaps, functions and both precisions."""
    found = []

    def record(kernel, link=linking.link):
        found.append(kernel)
        return link(kernel)

    x, w = sym.var("x", stype="csr"), sym.var("w", shape=(30, 35), stype="row_sparse")
    wide = sym.softmax(sym.tanh(sym.dot(x, w))).astype("float64").log().sum()
    net = sym.Group([model.network(rows=1_000_000, width=64, init=graphc.init.Zero()), wide])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(linking, "link", record)
        adam = graphc.optimizer.Adam(lazy_update=True)
        exe = net.simple_bind(optimizer=adam, ids=(6, 3), label=(6, 1), x=(4, 30))
        exe.step(**{name: exe.arg_dict[name] for name in ("ids", "label", "x")})
    return found


@pytest.mark.parametrize(
    ("target", "present", "absent"),
    [
        (Target(X86, "x86-64"), r"%xmm", r"%[yz]mm|\bv(add|mul|mov)"),
        (Target(X86, "x86-64-v3"), r"%ymm", r"%zmm"),
        (Target(X86, "x86-64-v4"), r"%zmm", None),
        (Target(ARM, "generic"), r"\bv\d+\.4s", r"%xmm"),
        (Target("arm64-apple-darwin", "apple-m1"), r"\.4s", r"%xmm"),
    ],
    ids=lambda value: value.cpu if isinstance(value, Target) else "",
)
@pytest.mark.sampled(2)
def test_the_generator_emits_vector_code_for_other_cpus(kernels, target, present, absent):
    text = "".join(engine.assembly(generate(kernel, target, False).text, target) for kernel in kernels)
    assert re.search(present, text) and re.search("prefetch|prfm", text)
    assert absent is None or not re.search(absent, text)


def test_code_for_another_cpu_or_version_has_another_key(monkeypatch):
    target = Target(X86, "znver3", "+avx2")
    others = [Target(ARM, "znver3", "+avx2"), Target(X86, "skylake", "+avx2"), Target(X86, "znver3", "-avx2")]
    keys = [engine.cache_key("other", target), *(engine.cache_key("code", t) for t in (target, *others))]
    for owner, name in ((engine, "__version__"), (llvmlite, "__version__"), (llvmlite.binding, "llvm_version_info")):
        monkeypatch.setattr(owner, name, "upgraded")
        keys.append(engine.cache_key("code", target))
    assert len(set(keys)) == 8


def test_a_cache_made_on_one_cpu_is_not_run_on_another(tmp_path, monkeypatch):
    def run_on(target, answer):
        monkeypatch.setattr(engine, "host", lambda: target)
        monkeypatch.setattr(engine, "_addresses", {})
        address = engine.load(str(tmp_path), lambda: f"define i64 @{engine.ENTRY}() {{ ret i64 {answer} }}")
        return ctypes.CFUNCTYPE(ctypes.c_int64)(address)()

    monkeypatch.setenv("GRAPHC_CACHE_DIR", str(tmp_path))
    own, before = engine.host(), counters.totals["compilations"]
    older = Target(own.triple, older_cpus(own)[0], "+64bit" if platform.machine() == "x86_64" else "+neon")
    assert [run_on(own, 1), run_on(older, 2), run_on(own, 3)] == [1, 2, 1]
    assert counters.totals["compilations"] == before + 2


def test_only_a_cpu_that_this_one_includes_can_be_chosen(monkeypatch):
    assert older_cpus(Target(X86, "core2", "+cx16,+sahf,+ssse3,-sse4.2")) == ["x86-64"]
    assert older_cpus(Target(X86, "nehalem", "+cx16,+popcnt,+sahf,+sse4.2,+ssse3"))[-1] == "x86-64-v2"
    monkeypatch.setenv("GRAPHC_CPU", "pentium9")
    with pytest.raises(graphc.InvalidValueError, match="GRAPHC_CPU is 'pentium9'"):
        engine.host.__wrapped__()


@pytest.mark.slow
def test_numbas_variables_and_pythons_optimiser_do_not_stop_a_step(tmp_path):
    code = """
        from tests.support import click_model as model

        exe, feed = model.bound(optimizer=model.sgd(momentum=0.9)), model.batch()
        model.assert_sgd_step_is_right(exe, feed)
    """
    child.run(code, NUMBA_DISABLE_JIT=1, PYTHONOPTIMIZE=1, PYTHONDONTWRITEBYTECODE=1, GRAPHC_CACHE_DIR=tmp_path)
