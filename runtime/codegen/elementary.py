"""The elementary functions as straight-line code, which gives a lane the same bits at any width.

Each reduces its argument to a short interval and evaluates a polynomial there. None uses a rounding instruction, which
baseline x86-64 lacks, or relies on a multiply-add being fused. docs/limits.md states the errors.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from graphc.runtime.codegen.function import Function, Register
from graphc.runtime.codegen.lanes import Lanes, library_call, literal

# Minimax polynomials from tools/minimax.py, constant term first.
# fmt: off
_EXP_32 = (0.49999997, 0.16666546, 0.041667435, 0.008366259, 0.0013870646)
_EXP_64 = (0.5000000000000006, 0.16666666666666646, 0.04166666666657611, 0.00833333333336185, 0.001388888893145842,
           0.0001984126976689905, 2.4801505519514943e-05, 2.75573721788584e-06, 2.7625926444028883e-07,
           2.50632667722613e-08)
_LOG_32 = (0.66666776, 0.39977583, 0.29870808)
_LOG_POW = (0.6666666564504885, 0.40000335290162997, 0.2853730181308149, 0.2358228653789736)
_LOG_64 = (0.6666666666666734, 0.3999999999941659, 0.28571428742049937, 0.2222219860184539, 0.18183563063768848,
           0.15314078337221093, 0.1479570832210782)
_SINH = (0.16666716, 0.008330274, 0.00020372833)
_SIN = (-0.16666655, 0.008332189, -0.00019518285)
_ASIN = (0.16666752, 0.074953094, 0.04546915, 0.024184778, 0.042158306)
_ATAN = (-0.33333153, 0.19993769, -0.14211024, 0.10665893, -0.075519934, 0.043209426, -0.01636652, 0.0029203598)
_COS = (-0.5, 0.041666646, -0.0013887301, 2.4430661e-05)
_ERF = (0.12837917, -0.37612626, 0.11283579, -0.026853347, 0.005187162, -0.0007997853, 7.806903e-05)
_LOG_ERFC = (-1.8496056, -2.638963, -0.8431687, -0.041279305, 0.009484585, -0.0015062098, 9.700624e-05)
# fmt: on

# A constant in two parts. The first ends in enough zeros that its product with the whole numbers met here is exact.
_LOG10_2 = 0.30078125, math.log10(2) - 0.30078125
_HALF_PI = 1.5707963267341256, 6.077100506506192e-11
_LARGEST_ANGLE = 2.0**20
_LARGEST_WHOLE_EXPONENT = 4  # each further product adds a rounding error


@dataclass(frozen=True)
class _Format:
    fraction_bits: int
    bias: int
    root_half: int  # the bits of sqrt(1/2)
    ln2: tuple[float, float]
    exp: tuple[float, ...]  # P, where e**r = 1 + r + r**2 P(r)
    log: tuple[float, ...]  # P, where log((1 + s) / (1 - s)) = 2s + s**3 P(s**2)

    @property
    def rounder(self) -> float:
        """Adding this rounds a float to a whole number, and leaves that number in the lowest bits of the sum."""
        return 1.5 * 2.0**self.fraction_bits


_FORMATS = {
    "float32": _Format(23, 127, 0x3F3504F3, (0.693359375, math.log(2) - 0.693359375), _EXP_32, _LOG_32),
    "float64": _Format(52, 1023, 0x3FE6A09E667F3BCD, (0.6931471803691238, 1.9082149292705877e-10), _EXP_64, _LOG_64),
}


def _odd(x: Lanes, square: Lanes, coefficients: tuple[float, ...]) -> Lanes:
    """x + x**3 P(x**2)."""
    return (x * square).times_plus(square.polynomial(coefficients), x)


def _reduced(x: Lanes, offset: int) -> tuple[Lanes, Lanes]:
    """r and an integer whose lowest bits are n + offset, where x = n ln 2 + r and |r| is at most ln 2 / 2."""
    form = _FORMATS[x.dtype]
    shifted = x.times_plus(1 / math.log(2), form.rounder + offset)
    n = shifted - (form.rounder + offset)
    return n.times_plus(-form.ln2[1], n.times_plus(-form.ln2[0], x)), shifted.reinterpreted()


def _power_of_two(biased: Lanes) -> Lanes:
    return (biased << (23 if biased.dtype == "int32" else 52)).reinterpreted()


def _moderate_exp(x: Lanes, coefficients: tuple[float, ...]) -> Lanes:
    """For an x whose result is a normal number."""
    r, biased = _reduced(x, _FORMATS[x.dtype].bias)
    return r.polynomial((1, 1, *coefficients)) * _power_of_two(biased)


def _scaled_exp(x: Lanes, doublings: int) -> Lanes:
    """e**x 2**doublings. The power of two comes in two halves, so that the result may overflow or be subnormal."""
    form = _FORMATS[x.dtype]
    r, twice_biased = _reduced(x.at_most((form.bias + 4) * math.log(2)), 2 * form.bias + doublings)
    half = twice_biased >> 1
    return r.polynomial((1, 1, *form.exp)) * _power_of_two(half) * _power_of_two(twice_biased - half)


def _exp(x: Lanes) -> Lanes:
    """At the lower limit both halves of the scale are zero, so a masked softmax meets no slow subnormal."""
    return _scaled_exp(x.at_least(-2 * _FORMATS[x.dtype].bias * math.log(2)), 0)


def _scaled_expm1(x: Lanes, doublings: int) -> Lanes:
    """(e**x - 1) 2**doublings, for an x that leaves the power of two a normal number."""
    form = _FORMATS[x.dtype]
    r, biased = _reduced(x, form.bias + doublings)
    scale = _power_of_two(biased)
    return scale.times_plus((r * r).times_plus(r.polynomial(form.exp), r), scale - 2.0**doublings)


def _expm1(x: Lanes) -> Lanes:
    form = _FORMATS[x.dtype]
    result = _scaled_expm1(x.at_least(-40).at_most((form.bias + 2) * math.log(2)), -2) * 4
    return result.unless(abs(x) < 2.0 ** -(form.fraction_bits + 2), x)


def _tanh(x: Lanes) -> Lanes:
    t = _scaled_expm1(abs(x).at_most(20) * 2, 0)
    return (t / (t + 2)).intrinsic("copysign", x)


def _sinh(x: Lanes) -> Lanes:
    size = abs(x)
    half = _scaled_exp(size, -1)
    return (half - 0.25 / half).unless(size < 1, _odd(size, x * x, _SINH)).intrinsic("copysign", x)


def _cosh(x: Lanes) -> Lanes:
    half = _scaled_exp(abs(x), -1)
    return half + 0.25 / half


def _split(x: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """m, n, and the integer n + bias, where a positive normal x = m 2**n and m lies between sqrt(1/2) and sqrt(2)."""
    form = _FORMATS[x.dtype]
    bits = x.reinterpreted() + ((form.bias << form.fraction_bits) - form.root_half)
    biased = bits >> form.fraction_bits
    m = ((bits & (2**form.fraction_bits - 1)) + form.root_half).reinterpreted()
    # The reverse of rounding by addition. Before AVX-512, no instruction converts a vector of int64.
    n = (biased | x.like(form.rounder).reinterpreted()).reinterpreted() - (form.rounder + form.bias)
    return m, n, biased


def _log_near_one(d: Lanes, coefficients: tuple[float, ...]) -> Lanes:
    """log(1 + d). With s = d / (2 + d), the series' first term 2s is d - sd, whose larger part is exact."""
    s = d / (d + 2)
    square = s * s
    return s.times_plus(square.times_plus(square.polynomial(coefficients), -d), d)


def _plus_multiple(term: Lanes, n: Lanes, parts: tuple[float, float]) -> Lanes:
    return n.times_plus(parts[0], n.times_plus(parts[1], term))


def _with_log_edges(result: Lanes, x: Lanes) -> Lanes:
    return x.unless(x < math.inf, result).unless(x < 0, math.nan).unless(x.equals(0), -math.inf)


def _log_parts(x: Lanes) -> tuple[Lanes, Lanes]:
    """log m and n, where x = m 2**n."""
    form = _FORMATS[x.dtype]
    subnormal = x < 2.0 ** (1 - form.bias)
    m, n, _ = _split(x.unless(subnormal, x * 2.0**form.fraction_bits))
    return _log_near_one(m - 1, form.log), n.unless(subnormal, n - form.fraction_bits)


def _log(x: Lanes) -> Lanes:
    return _with_log_edges(_plus_multiple(*_log_parts(x), _FORMATS[x.dtype].ln2), x)


def _log2(x: Lanes) -> Lanes:
    rest, n = _log_parts(x)
    return _with_log_edges(rest.times_plus(1 / math.log(2), n), x)


def _log10(x: Lanes) -> Lanes:
    rest, n = _log_parts(x)
    return _with_log_edges(_plus_multiple(rest * (1 / math.log(10)), n, _LOG10_2), x)


def _log1p(x: Lanes) -> Lanes:
    """What rounding took from 1 + x is scaled as m was, and put back."""
    form, total = _FORMATS[x.dtype], x + 1
    m, n, biased = _split(total)
    scale = _power_of_two((2 * form.bias + 1) - biased) * 0.5  # 2**-n, which is subnormal for the largest x
    rest = _log_near_one((x - (total - 1)).times_plus(scale, m - 1), form.log)
    return _with_log_edges(_plus_multiple(rest, n, form.ln2), total).intrinsic("copysign", x)


def _pow(x: Lanes, y: Lanes) -> Lanes:
    """e**(y log |x|) in float64, whose spare bits absorb the error that y multiplies. The special cases are C's."""
    size = abs(x).convert("fpext", "float64")
    m, n, _ = _split(size)
    logarithm = _with_log_edges(n.times_plus(math.log(2), _log_near_one(m - 1, _LOG_POW)), size)
    exponent = (logarithm * y.convert("fpext", "float64")).at_least(-200).at_most(200)
    result = _moderate_exp(exponent, _EXP_32).convert("fptrunc", "float32").unless(abs(x).equals(1) | y.equals(0), 1)
    count = abs(y).at_most(2.0**24)  # from here on, every float32 is even
    truncated = count.unless(count.equals(count) ^ 1, 0).convert("fptosi", "int32")
    whole = truncated.convert("sitofp", "float32").equals(count)
    signed = (result.reinterpreted() | (x.reinterpreted() & (truncated << 31))).reinterpreted()
    return result.unless((x < 0) & (x > -math.inf), math.nan).unless(whole, signed)


def _erf(x: Lanes) -> Lanes:
    size = abs(x).at_most(4)
    far = 1 - _moderate_exp((size - 1).polynomial(_LOG_ERFC), _EXP_32)
    return far.unless(size < 1, size.times_plus((size * size).polynomial(_ERF), size)).intrinsic("copysign", x)


def _quarter_turns(x: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """sin r, cos r and n, where |x| = n pi/2 + r. Near a multiple of pi/2 most bits cancel, hence float64."""
    wide, rounder = abs(x).convert("fpext", "float64"), _FORMATS["float64"].rounder
    shifted = wide.times_plus(2 / math.pi, rounder)
    n = shifted - rounder
    r = n.times_plus(-_HALF_PI[1], n.times_plus(-_HALF_PI[0], wide)).convert("fptrunc", "float32")
    square = r * r
    return _odd(r, square, _SIN), square.polynomial((1, *_COS)), shifted.reinterpreted().convert("trunc", "int32")


def _negated(x: Lanes, signs: Lanes) -> Lanes:
    """-x where the highest bit of `signs` is set."""
    return (x.reinterpreted() ^ (signs & -(2**31))).reinterpreted()


def _with_huge_angles(result: Lanes, name: str, x: Lanes) -> Lanes:
    """The C library takes the lanes that `_quarter_turns` cannot reduce, in a branch that is seldom entered."""
    f, huge, width = x.f, abs(x) > _LARGEST_ANGLE, x.register.width
    patched = f.cell(result.register)
    packed = f.assign(f"bitcast {huge.register} to i{width}", "bool")
    with f.when(f.unlikely(f.assign(f"icmp ne i{width} {packed.name}, 0", "bool"))):
        slow = f.cell(x.register)
        with f.loop(literal(0, "index"), literal(width, "index")) as lane:
            at = f.assign(f"getelementptr float, ptr {slow.name}, {lane}", "float32")
            f.set(at, library_call(f, name, f.get(at)))
        f.set(patched, result.unless(huge, Lanes(f, f.get(slow))).register)
    return Lanes(f, f.get(patched))


def _sin(x: Lanes) -> Lanes:
    sine, cosine, n = _quarter_turns(x)
    result = _negated(sine.unless(n.convert("trunc", "bool"), cosine), (n << 30) ^ x.reinterpreted())
    return _with_huge_angles(result, "sin", x)


def _cos(x: Lanes) -> Lanes:
    sine, cosine, n = _quarter_turns(x)
    return _with_huge_angles(_negated(cosine.unless(n.convert("trunc", "bool"), sine), (n + 1) << 30), "cos", x)


def _tan(x: Lanes) -> Lanes:
    sine, cosine, n = _quarter_turns(x)
    odd = n.convert("trunc", "bool")
    result = _negated(sine.unless(odd, cosine) / cosine.unless(odd, sine), (n << 31) ^ x.reinterpreted())
    return _with_huge_angles(result, "tan", x)


def _arcsine_parts(x: Lanes) -> tuple[Lanes, Lanes]:
    """Whether |x| > 1/2, and an angle: half of acos |x| if so, and asin |x| if not."""
    size = abs(x)
    steep = size > 0.5
    square = (x * x).unless(steep, size.times_plus(-0.5, 0.5))
    return steep, _odd(size.unless(steep, square.intrinsic("sqrt")), square, _ASIN)


def _asin(x: Lanes) -> Lanes:
    steep, angle = _arcsine_parts(x)
    return angle.unless(steep, angle.times_plus(-2, math.pi / 2)).intrinsic("copysign", x)


def _acos(x: Lanes) -> Lanes:
    steep, angle = _arcsine_parts(x)
    twice = angle * 2
    return (math.pi / 2 - angle.intrinsic("copysign", x)).unless(steep, twice.unless(x < 0, math.pi - twice))


def _atan(x: Lanes) -> Lanes:
    size = abs(x)
    steep = size > 1
    slope = size.unless(steep, 1 / size)
    angle = _odd(slope, slope * slope, _ATAN)
    return angle.unless(steep, math.pi / 2 - angle).intrinsic("copysign", x)


_IN_BOTH: dict[str, Callable[..., Lanes]] = {
    "exp": _exp, "expm1": _expm1, "tanh": _tanh, "cosh": _cosh,
    "log": _log, "log2": _log2, "log1p": _log1p,
}  # fmt: skip
FUNCTIONS: dict[str, dict[str, Callable[..., Lanes]]] = {
    "float64": _IN_BOTH,
    "float32": {
        **_IN_BOTH, "log10": _log10, "sinh": _sinh, "pow": _pow, "erf": _erf,
        "sin": _sin, "cos": _cos, "tan": _tan, "asin": _asin, "acos": _acos, "atan": _atan,
    },
}  # fmt: skip


def constant_power(f: Function, x: Register, exponent: float) -> Register | None:
    """x**exponent as roots, products and quotients, with pow's special cases, or None if it has no short form."""
    base = Lanes(f, x)
    if abs(exponent) in (0.5, 1.5):
        base = (base + 0).unless(base.equals(-math.inf), math.inf)  # unlike sqrt, pow drops the sign of -0 and -inf
        root = base.intrinsic("sqrt")
        result = root if exponent > 0 else 1 / root
    elif abs(exponent) in range(_LARGEST_WHOLE_EXPONENT + 1):
        result = base.like(1)
    else:
        return None
    for _ in range(int(abs(exponent))):  # the reciprocal of a product would overflow where the result is subnormal
        result = result * base if exponent > 0 else result / base
    return result.register
