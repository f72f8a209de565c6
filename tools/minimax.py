"""Fits the polynomials of runtime/codegen/elementary.py, and prints each with its largest relative error."""

import math
from collections.abc import Callable

import numpy as np
from numpy.polynomial.polynomial import polyval, polyvander
from scipy import special

Curve = Callable[[np.ndarray], np.ndarray]


def fit(name: str, dtype: str, terms: int, low: float, high: float, target: Curve, weight: Curve) -> None:
    """Minimise the largest `weight * |polynomial - target|` by Lawson's reweighted least squares.

    Each coefficient is rounded to `dtype` in turn, and the later ones are fitted again to make up for it.
    """
    x = np.longdouble((low + high) / 2 + (high - low) / 2 * np.cos(np.pi * (np.arange(600) + 0.5) / 600))
    basis, rest = polyvander(x, terms - 1) * weight(x)[:, None], target(x) * weight(x)
    found = []
    for k in range(terms):
        free, emphasis, best = basis[:, k:], np.ones(len(x)), np.zeros(terms - k, np.longdouble)
        for _ in range(60):
            root = np.sqrt(emphasis)
            best += np.linalg.lstsq(np.float64(free * root[:, None]), np.float64((rest - free @ best) * root))[0]
            emphasis = emphasis * abs(rest - free @ best) + 1e-40
            emphasis /= emphasis.max()
        found.append(np.dtype(dtype).type(best[0]))
        rest = rest - basis[:, k] * found[-1]
    print(f"{name} = ({', '.join(map(str, found))})  # {float(abs(rest).max()):.1e}")


def _series(coefficient: Callable[[int], np.longdouble]) -> Curve:
    return lambda x: polyval(x, np.array([coefficient(k) for k in range(20)]))


def _fit_odd(name: str, terms: int, reach: float, function: Curve) -> None:
    """P, where function(x) = x + x**3 P(x**2)."""

    def ratio(z: np.ndarray) -> np.ndarray:
        return function(np.sqrt(z)) / np.sqrt(z)

    fit(name, "float32", terms, 0, reach**2, lambda z: (ratio(z) - 1) / z, lambda z: z / ratio(z))


def main() -> None:
    one, eighth_turn = np.longdouble(1), math.pi / 4 + 1e-4
    exp, log = _series(lambda k: one / math.factorial(k + 2)), _series(lambda k: 2 * one / (2 * k + 3))
    for dtype, terms in (("float32", 5), ("float64", 10)):
        fit(f"_EXP_{dtype[-2:]}", dtype, terms, -0.3467, 0.3467, exp, lambda r: abs(r * r / np.expm1(r)))
    for name, dtype, terms in (("_LOG_32", "float32", 3), ("_LOG_POW", "float64", 4), ("_LOG_64", "float64", 7)):
        fit(name, dtype, terms, 0, 0.02944, log, lambda z: z / 2)
    _fit_odd("_SINH", 3, 1, np.sinh)
    _fit_odd("_SIN", 3, eighth_turn, np.sin)
    _fit_odd("_ASIN", 5, 0.5, np.arcsin)
    _fit_odd("_ATAN", 8, 1, np.arctan)
    fit("_COS", "float32", 4, 0, eighth_turn**2, lambda z: (np.cos(np.sqrt(z)) - 1) / z, lambda z: z)

    def erf_ratio(z: np.ndarray) -> np.ndarray:
        return special.erf(np.sqrt(np.float64(z))) / np.sqrt(z)

    def erfc(t: np.ndarray) -> np.ndarray:
        return special.erfc(np.float64(t) + 1)

    fit("_ERF", "float32", 7, 0, 1, lambda z: erf_ratio(z) - 1, lambda z: 1 / erf_ratio(z))
    fit("_LOG_ERFC", "float32", 7, 0, 3, lambda t: np.log(erfc(t)), lambda t: erfc(t) + 1e-7)


if __name__ == "__main__":
    main()
