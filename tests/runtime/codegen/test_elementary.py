"""The functions that the code generator writes out itself, against a wider float. docs/limits.md states the bounds."""

import re

import numpy as np
import pytest
from scipy import special

from graphc import nd, sym
from graphc.runtime.codegen import arithmetic, elementary
from graphc.runtime.codegen.function import Function, Register
from graphc.runtime.jit import engine

pytestmark = pytest.mark.generated

BOTH = {"exp": 1.5, "expm1": 2.5, "log": 2, "log1p": 2, "log2": 2.5, "tanh": 3, "cosh": 2}
SINGLE = {"log10": 2.5, "sinh": 2, "erf": 1.5, "sin": 2, "cos": 2, "tan": 4, "arcsin": 2.5, "arccos": 2, "arctan": 2.5}
CASES = [(name, "float32") for name in BOTH | SINGLE] + [(name, "float64") for name in BOTH]


def wider(x):
    if x.dtype == np.float64 and np.finfo(np.longdouble).nmant < 63:
        pytest.skip("this platform has no float wider than float64")
    return x.astype(np.float64 if x.dtype == np.float32 else np.longdouble)


def edges(dtype):
    """The special values, and the places where a function overflows or changes its method, with their neighbours."""
    limits = np.finfo(dtype)
    ends = [limits.max, limits.tiny, limits.smallest_subnormal]
    x = np.array([0, 0.5, 1, 2, 3, 4, 0.5**0.5, 2**20, 2**23, 2**24, np.inf, np.nan, *ends], dtype)
    x = np.append(x, abs(np.log(x[-3:])) + np.array([[0], [np.log(2)]], dtype))
    with np.errstate(all="ignore"):
        x = np.concatenate([x, np.nextafter(x, np.inf), np.nextafter(x, -np.inf)])
    return np.append(x, -x)


def samples(dtype, count=100_000):
    """Any bit pattern, and more densely the ranges in which the functions are neither flat nor the identity."""
    rng = np.random.default_rng(0)
    anything = np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype)
    ranges = [rng.uniform(-reach, reach, count) for reach in (1, 4, 1.2 * np.log(np.finfo(dtype).max))]
    quarter_turns = rng.integers(2**20, size=count) * (np.pi / 2)
    return np.concatenate([edges(dtype), anything, *ranges, quarter_turns], dtype=dtype)


def assert_within(ulps, found, exact):
    rounded = exact.astype(found.dtype)
    finite, number = np.isfinite(rounded), ~np.isnan(rounded)
    np.testing.assert_array_equal(found[~finite], rounded[~finite])
    np.testing.assert_array_equal(np.signbit(found[number]), np.signbit(rounded[number]))
    unit = np.spacing(np.minimum(abs(rounded[finite]), np.finfo(found.dtype).max * 0.75))
    assert (abs(found[finite] - exact[finite]) / unit).max() <= ulps


@pytest.mark.parametrize(("name", "dtype"), CASES)
@np.errstate(all="ignore")
@pytest.mark.sampled(6)
def test_a_function_is_within_its_bound_over_its_whole_range(name, dtype):
    x = samples(dtype)
    found = getattr(nd, name)(nd.array(x, dtype=dtype)).asnumpy()
    assert_within((BOTH | SINGLE)[name], found, getattr(special if name == "erf" else np, name)(wider(x)))


@np.errstate(all="ignore")
def test_a_power_is_within_one_ulp_and_has_the_special_cases_of_c():
    rng, x = np.random.default_rng(1), samples("float32")
    in_range = np.float32(rng.uniform(-110, 95, len(x)) / np.log(abs(x)))
    pairs = [(abs(x), in_range), (x, np.rint(in_range)), np.meshgrid(edges("float32"), edges("float32"))]
    x, y = (np.concatenate(side, axis=None) for side in zip(*pairs, strict=True))
    assert_within(1, nd.power(nd.array(x), nd.array(y)).asnumpy(), np.power(wider(x), wider(y)))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@np.errstate(all="ignore")
@pytest.mark.sampled(2)
def test_a_constant_power_is_within_three_ulps_and_has_the_special_cases_of_c(dtype):
    exponents, x = [0.5, -0.5, 1.5, -1.5, 2.5, -4, -3, -2, -1, 2, 3, 4, 5], samples(dtype, 5000)
    net = sym.Group([sym.Variable("x", dtype=dtype) ** exponent for exponent in exponents])
    outputs = net.simple_bind(grad_req="null", x=x.shape).forward(x=x)
    for exponent, found in zip(exponents, outputs, strict=True):
        assert_within(3, found.asnumpy(), np.power(wider(x), np.full_like(wider(x), exponent)))


def test_results_that_are_whole_numbers_are_exact():
    k = np.arange(11, dtype=np.float32)
    np.testing.assert_array_equal(nd.log10(nd.array(10.0 ** np.arange(11))).asnumpy(), k)
    np.testing.assert_array_equal(nd.log2(nd.array(2**k)).asnumpy(), k)
    np.testing.assert_array_equal(nd.power(nd.array(k * 0 - 3), nd.array(k)).asnumpy(), (-3) ** np.arange(11))


@pytest.mark.slow
def test_an_element_has_the_same_bits_alone_and_beside_any_others():
    def results(x):
        v = sym.Variable("x")
        net = sym.Group([sym.exp(v), sym.log1p(v), sym.erf(v), sym.sin(v), v**v])
        return np.stack([y.asnumpy() for y in net.simple_bind(grad_req="null", x=x.shape).forward(x=x)])

    x = np.random.default_rng(2).uniform(0, 4, 19).astype(np.float32)
    x[3] = 1e30
    np.testing.assert_array_equal(results(x), np.concatenate([results(x[k : k + 1]) for k in range(len(x))], axis=1))


@pytest.mark.parametrize("triple", ["x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"])
def test_only_huge_angles_call_the_c_library_on_the_oldest_cpus(triple):
    f = Function()
    for dtype, width in (("float32", 4), ("float64", 2)):
        place = Register("%frame", dtype, width)  # each function reads what the last one wrote, so none is dead code
        for name in elementary.FUNCTIONS[dtype]:
            f.set(place, arithmetic.math(f, name, *[f.get(place)] * (2 if name == "pow" else 1)))
    code = engine.assembly(f.task(128).text, engine.Target(triple, "x86-64" if "x86" in triple else "generic"))
    named = set(re.findall(r"(?:\$|bl\s+|g0_nc:|got:|callq\s+)([a-z]\w+)", code))
    assert named - {"body", engine.ENTRY} == {"sinf", "cosf", "tanf"}
