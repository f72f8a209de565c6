"""The algebra of indices, on which strides, fusion and bounds all rest."""

import itertools
import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from graphc.passes.ir import algebra
from graphc.runtime.ir import expr


def at(e, values):
    return expr.as_dim(expr.substitute(expr.as_index(e), {v: expr.as_index(k) for v, k in values.items()}))


def test_equal_polynomials_are_one_object():
    a, b = expr.size("a", 3), expr.size("b", 4)
    assert (a + b) * (a - b) is a * a - b * b
    assert expr.as_dim(a + 2 - a) == 2


def test_unravelling_an_offset_and_joining_it_again_leaves_no_division():
    position, shape = expr.var(expr.size("n", 5) * 12), (expr.size("n", 5), 3, 4)
    assert expr.offset(shape, expr.unravel(shape, position)) is position


def test_a_stride_is_known_only_where_the_index_grows_evenly():
    i, j, width = expr.var(8), expr.var(8), expr.size("width", 3)
    assert expr.stride(i * width + j, i) is width
    assert expr.stride(i * width + j, j) == 1
    assert expr.stride(i // 2, i) is None
    assert expr.stride(i * i, i) is None


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 13), st.integers(0, 13), st.integers(0, 30), st.integers(1, 12), st.booleans())
def test_simplified_division_equals_pythons(a, b, c, divisor, backwards):
    i, j = expr.var(4), expr.var(5)
    numerator = a * i + b * (4 - j if backwards else j) + c
    for m, n in itertools.product(range(4), range(5)):
        exact = a * m + b * (4 - n if backwards else n) + c
        assert (at(numerator // divisor, {i: m, j: n}), at(numerator % divisor, {i: m, j: n})) == divmod(exact, divisor)


def test_zero_times_a_stored_value_is_not_folded_but_an_unstored_zero_is():
    x, y = expr.arg(0, "float32"), expr.arg(1, "float32")
    assert math.isnan(expr.substitute(x * 0.0, {x: expr.const(np.inf, "float32")}).value)
    assert [algebra.vanishes(x / y, [k]) for k in (0, 1)] == [True, False]
    assert not algebra.vanishes(x + y, [0])
    assert algebra.vanishes(x + y, [0, 1])


def test_expressions_are_listed_while_others_die_and_are_looked_up():
    """Another thread may do that at any moment. Here each comparison with the serial number does."""
    kept, dying = expr.var(3), [expr.var(n) for n in range(4, 9)]

    class Serial(int):
        def __le__(self, other):
            dying.clear()
            expr.as_index(kept.value.extent)
            return int(self) <= other

    assert expr.made_since(Serial(kept.serial))[0] is kept
