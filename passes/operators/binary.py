"""Functions of two operands, element by element: two arrays, or an array and a number."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphc.passes.ir import core, dims
from graphc.passes.ir.nodes import Node
from graphc.passes.operators.axes import along
from graphc.passes.operators.masks import counted
from graphc.passes.operators.parameters import Number
from graphc.passes.operators.record import OPERATORS, Operator, operator, same_shapes
from graphc.passes.operators.samples import Ids, Values, example, sample
from graphc.passes.operators.unary import logistic
from graphc.runtime.errors import ShapeError
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import FLOATS, Expr, call, equal, not_equal, select


@dataclass(frozen=True)
class Family:
    """The operators behind one of Python's: for two arrays, for a number on the right, and for one on the left."""

    arrays: Operator
    scalar: Operator
    reflected: Operator
    keeps_masks: bool = False  # of two masks it gives a mask


FAMILIES: dict[str, Family] = {}


def binary(
    name: str,
    formula: str,
    function: Callable[[Any, Any], Expr],
    reference: Callable[[Any, Any], Any],
    gradient: Callable[..., tuple[Expr, Expr]] | None = None,
    domain: tuple[float, float] = (-2, 2),
    broadcast: tuple[str, ...] = (),
    elemwise: tuple[str, ...] = (),
    mirror: str | None = None,
    scalar_roles: tuple[str | None, str | None] = (None, None),
    on_masks: Callable[[Expr, Expr], Expr] | None = None,
) -> None:
    """Record `_NAME`, `_NAME_scalar`, `broadcast_NAME` (or those in `broadcast`) and the `elemwise` names.

    `mirror` names the function that gives the same with the operands swapped; without one, there is `_rNAME_scalar`.
    `gradient(g, x, y, result)` replaces the symbolic derivatives. `scalar_roles` are for a number on the right
    and on the left. `on_masks` is the function for two masks, where the result is one too.
    """
    matrix, row, column = (Values(shape, *domain) for shape in ((5, 4), (1, 4), (5, 1)))
    shared: dict[str, Any] = {"reference": lambda x, y: 1.0 * reference(x, y), "example": example([1, 2, 3], [2, 2, 2])}
    shared["elementwise"], text = True, formula.format(x="lhs", y="rhs")

    def expand(lhs: Node, rhs: Node) -> Node:
        if on_masks and lhs.dtype == rhs.dtype == "bool":
            return core.predicate(on_masks, lhs, rhs)
        return core.elementwise(function, *counted(lhs, rhs), gradient=gradient)

    def expand_same(lhs: Node, rhs: Node) -> Node:
        _expect_one_shape(lhs, rhs)
        return expand(lhs, rhs)

    def with_scalar(scalar_name: str, step: int) -> Operator:
        def derivative(scalar: float, g: Expr, x: Expr, result: Expr) -> Expr:
            assert gradient is not None
            return gradient(g, *(x, expr.const(scalar, result.dtype))[::step], result)[::step][0]

        @operator(
            scalar_name,
            doc=formula.format(**dict(zip("xy", ("data", "scalar")[::step], strict=True))) + ".",
            ignored=("is_int",),
            takes_masks=True,
            elementwise=True,
            scalar_role=scalar_roles[::step][0],
            reference=lambda x, scalar: 1.0 * reference(*(x, scalar)[::step]),
            example=example([1, 2, 4], scalar=2),
            samples=[sample(matrix, scalar=1.5)],
        )
        def expand_scalar(data: Node, *, scalar: Number) -> Node:
            rule = functools.partial(derivative, scalar) if gradient else None
            return core.elementwise(lambda x: function(*(x, scalar)[::step]), *counted(data), gradient=rule)

        return OPERATORS[scalar_name]

    doc, same = f"{text}, with broadcasting.", [sample(matrix, matrix)]
    operator(f"_{name}", doc=doc, infer=same_shapes, takes_masks=True, samples=same, **shared)(expand)
    spread = [*same, sample(matrix, row), sample(column, matrix)]
    operator(*(broadcast or [f"broadcast_{name}"]), doc=doc, samples=spread, **shared)(expand)
    if elemwise:
        operator(*elemwise, doc=f"{text}, of one shape.", infer=same_shapes, samples=same, **shared)(expand_same)
    scalar = with_scalar(f"_{name}_scalar", 1)
    if mirror is None:
        FAMILIES[name] = Family(OPERATORS[f"_{name}"], scalar, with_scalar(f"_r{name}_scalar", -1))
    else:
        _pair(name, mirror, on_masks is not None)


def _pair(name: str, mirror: str, keeps_masks: bool) -> None:
    """Record the families of two functions that mirror each other, once both have their operators."""
    if f"_{mirror}_scalar" in OPERATORS:
        for one, other in ((name, mirror), (mirror, name)):
            arrays, scalar, reflected = (OPERATORS[key] for key in (f"_{one}", f"_{one}_scalar", f"_{other}_scalar"))
            FAMILIES[one] = Family(arrays, scalar, reflected, keeps_masks)


def condition(name: str, formula: str, test: Callable[[Any, Any], Expr], reference: np.ufunc, mirror: str) -> None:
    """As `binary`, for a test. It gives 0 and 1 in the operands' dtype, as in MXNet, or with `boolean` a mask."""
    matrix, row, column = (Values(shape, -2, 2) for shape in ((5, 4), (1, 4), (5, 1)))
    shared: dict[str, Any] = {"takes_masks": True, "is_test": True}
    as_mask = " With `boolean`, the result is a mask."

    def described(x: str, y: str) -> str:
        return f"1 where {formula.format(x=x, y=y)}, else 0"

    def expand_named(lhs: Node, rhs: Node) -> Node:
        return core.elementwise(test, lhs, rhs)

    def expand(lhs: Node, rhs: Node, *, boolean: bool = False) -> Node:
        if not boolean:
            return expand_named(lhs, rhs)
        if {lhs.dtype, rhs.dtype} in ({"float32", "int32"}, {"float32", "int64"}):  # float32 would round the integers
            lhs, rhs = core.cast(lhs, "float64"), core.cast(rhs, "float64")
        return core.predicate(test, lhs, rhs)

    @operator(
        f"_{name}_scalar",
        doc=f"{described('data', 'scalar')}.{as_mask}",
        ignored=("is_int",),
        reference=lambda x, scalar, boolean: 1.0 * reference(x, scalar),
        example=example([1, 2, 4], scalar=2),
        samples=[sample(matrix, scalar=1.5)],
        **shared,
    )
    def expand_scalar(data: Node, *, scalar: Number, boolean: bool = False) -> Node:
        return (core.predicate if boolean else core.elementwise)(lambda x: test(x, scalar), data)

    shared |= {"reference": lambda x, y, boolean=False: 1.0 * reference(x, y), "example": example([1, 2, 3], [2, 2, 2])}
    doc, same = f"{described('lhs', 'rhs')}, with broadcasting.", [sample(matrix, matrix)]
    operator(f"_{name}", doc=doc + as_mask, infer=same_shapes, samples=same, **shared)(expand)
    spread = [*same, sample(matrix, row), sample(column, matrix)]
    operator(f"broadcast_{name}", doc=doc, samples=spread, **shared)(expand_named)
    _pair(name, mirror, True)


def _expect_one_shape(*operands: Node) -> None:
    for x in operands[1:]:
        if not dims.same_shape(operands[0].shape, x.shape):
            first, other = dims.concrete(operands[0].shape), dims.concrete(x.shape)
            raise ShapeError(f"shapes {first} and {other} differ; the broadcast_* operators and Python's broadcast")


def _is_float(*operands: Any) -> bool:
    return any(x.dtype in FLOATS if isinstance(x, Expr) else x % 1 != 0 for x in operands)


def _modulo(x: Any, y: Any) -> Expr:
    if not _is_float(x, y):
        return select(not_equal(y, 0), x % y, 0)
    rest = call("fmod", x, y)
    wrapped = select(not_equal(rest, 0) & ((rest < 0) ^ (y < 0)), rest + y, rest)
    return select(not_equal(x, 0) & not_equal(y, 0), wrapped, 0)


def _floor_divide(x: Any, y: Any) -> Expr:
    """As in Python, it is the quotient that goes with the remainder: 1 // 0.1 is 9."""
    if not _is_float(x, y):
        return x // y
    rest = select(not_equal(x, 0) & not_equal(y, 0), call("fmod", x, y), 0)
    towards_zero = call("rint", (x - rest) / y)
    return select(not_equal(rest, 0) & ((rest < 0) ^ (y < 0)), towards_zero - 1, towards_zero)


def _modulo_gradient(g: Expr, x: Expr, y: Expr, result: Expr) -> tuple[Expr, Expr]:
    return select(equal(y, 0), 0, g), select(equal(y, 0), 0, -g * _floor_divide(x, y))


def _power(x: Any, y: Any) -> Expr:
    if isinstance(y, Expr) or _is_float(x, y) or not 0 <= y < 64:
        return x**y
    return functools.reduce(lambda total, _: total * x, range(int(y)), expr.const(1, x.dtype))


def _power_gradient(g: Expr, x: Expr, y: Expr, result: Expr) -> tuple[Expr, Expr]:
    """Where the usual formulas give 0 * inf, the limit is 0."""
    lower = x if expr.is_const(y, 2) else x ** (y - 1)
    return g * select(equal(y, 0), 0, y * lower), g * select(equal(result, 0), 0, result * call("log", x))


def _to_left_if(wins: Callable[[Expr, Expr], Expr]) -> Callable[..., tuple[Expr, Expr]]:
    return lambda g, x, y, result: (select(wins(x, y), g, 0), select(wins(x, y), 0, g))


def _hypot_gradient(g: Expr, x: Expr, y: Expr, result: Expr) -> tuple[Expr, Expr]:
    length = select(equal(result, 0), 1, result)
    return g * x / length, g * y / length


def _logical(combine: Callable[[Expr, Expr], Expr]) -> Callable[[Any, Any], Expr]:
    return lambda x, y: combine(not_equal(x, 0), not_equal(y, 0))


_POSITIVE = (0.5, 3)

# fmt: off
binary("plus", "{x} + {y}", lambda x, y: x + y, np.add, mirror="plus",
       broadcast=("broadcast_add", "broadcast_plus"), elemwise=("elemwise_add", "_add", "_grad_add"))
binary("minus", "{x} - {y}", lambda x, y: x - y, np.subtract,
       broadcast=("broadcast_sub", "broadcast_minus"), elemwise=("elemwise_sub", "_sub"))
binary("mul", "{x} * {y}", lambda x, y: x * y, np.multiply, elemwise=("elemwise_mul",), mirror="mul",
       scalar_roles=("factor", "factor"), on_masks=lambda x, y: x & y)
binary("div", "{x} / {y}", lambda x, y: x / y, np.divide, domain=_POSITIVE, elemwise=("elemwise_div",),
       scalar_roles=("factor", "numerator"))
binary("mod", "{x} % {y}, which has the sign of {y}, and is 0 where that is 0", _modulo,
       lambda x, y: np.where(y == 0, 0, np.mod(x, y)), _modulo_gradient, _POSITIVE)
binary("floor_divide", "{x} / {y}, rounded down", _floor_divide, np.floor_divide, domain=_POSITIVE)
binary("power", "{x} to the power of {y}", _power, np.power, _power_gradient, _POSITIVE,
       scalar_roles=("power", "power"))
binary("maximum", "The larger of {x} and {y}; at a tie {x} gets the gradient", expr.maximum, np.maximum,
       _to_left_if(lambda x, y: x >= y), mirror="maximum", on_masks=lambda x, y: x | y)
binary("minimum", "The smaller of {x} and {y}; at a tie {x} gets the gradient", expr.minimum, np.minimum,
       _to_left_if(lambda x, y: x <= y), mirror="minimum", on_masks=lambda x, y: x & y)
binary("hypot", "sqrt({x}² + {y}²)", lambda x, y: call("hypot", x, y), np.hypot, _hypot_gradient, mirror="hypot")

condition("equal", "{x} == {y}", equal, np.equal, "equal")
condition("not_equal", "{x} != {y}", not_equal, np.not_equal, "not_equal")
condition("greater", "{x} > {y}", lambda x, y: x > y, np.greater, "lesser")
condition("lesser", "{x} < {y}", lambda x, y: x < y, np.less, "greater")
condition("greater_equal", "{x} >= {y}", lambda x, y: x >= y, np.greater_equal, "lesser_equal")
condition("lesser_equal", "{x} <= {y}", lambda x, y: x <= y, np.less_equal, "greater_equal")
condition("logical_and", "both {x} and {y} are nonzero", _logical(lambda x, y: x & y), np.logical_and, "logical_and")
condition("logical_or", "{x} or {y} is nonzero", _logical(lambda x, y: x | y), np.logical_or, "logical_or")
condition("logical_xor", "just one of {x} and {y} is nonzero", _logical(lambda x, y: x ^ y), np.logical_xor,
          "logical_xor")
# fmt: on


@operator(
    "_remainder",
    elementwise=True,
    reference=np.remainder,
    example=example([-1, 5], [3, 3]),
    samples=[sample(Values((5, 4), *_POSITIVE), Values((1, 4), *_POSITIVE))],
)
def remainder(lhs: Node, rhs: Node) -> Node:
    """`np.remainder`: as `broadcast_mod`, but of floats it is NaN where `rhs` is 0."""

    def function(x: Expr, y: Expr) -> Expr:
        return select(abs(y) > 0, _modulo(x, y), math.nan) if _is_float(x, y) else _modulo(x, y)

    return core.elementwise(function, lhs, rhs, gradient=_modulo_gradient)


@operator(
    "_logaddexp",
    elementwise=True,
    reference=np.logaddexp,
    example=example([0, 1], [0, 9]),
    samples=[sample((5, 4), (1, 4))],
)
def logaddexp(lhs: Node, rhs: Node) -> Node:
    """log(exp(lhs) + exp(rhs)), without overflow, and with broadcasting."""

    def gap(x: Expr, y: Expr) -> Expr:
        return select(equal(x, y), 0, x - y)  # equal infinities too

    return core.elementwise(
        lambda x, y: expr.maximum(x, y) + call("log1p", call("exp", -abs(gap(x, y)))),
        lhs,
        rhs,
        gradient=lambda g, x, y, result: (g * logistic(gap(x, y)), g * logistic(-gap(x, y))),
    )


def _bits(x: Node) -> Node:
    """An operand of `&`, `|`, `^` or `~`. Floats stand for a mask, as MXNet's comparisons give it."""
    if x.dtype not in FLOATS:
        return x
    advice = (
        "&, |, ^ and ~ take masks, integers, and floats that are 0 or 1. Make a mask by a comparison, as in x != 0."
    )
    checked = core.refusing(x, lambda v: not_equal(v, 0) & not_equal(v, 1), advice)
    return core.predicate(lambda v: not_equal(v, 0), checked)


@operator(
    "_invert", takes_masks=True, reference=lambda x: x == 0, example=example([1, 0]), samples=[sample(Ids((5, 4), 2))]
)
def invert(data: Node) -> Node:
    """`~data`: the opposite of a mask, or the bitwise complement of integers."""
    x = _bits(data)
    return core.elementwise(lambda v: ~v if x.dtype == "bool" else v ^ int(~np.dtype(x.dtype).type(0)), x)


def _bitwise(name: str, reference: np.ufunc) -> None:
    @operator(
        f"_bitwise_{name}",
        elementwise=True,
        doc=f"The logical {name} of masks, or the bitwise {name} of integers, with broadcasting.",
        takes_masks=True,
        reference=lambda x, y: reference(x != 0, y != 0),
        example=example([1, 1, 0], [1, 0, 0]),
        samples=[sample(Ids((5, 4), 2), Ids((1, 4), 2))],
    )
    def expand(lhs: Node, rhs: Node) -> Node:
        return core.elementwise(functools.partial(expr.binary, name), _bits(lhs), _bits(rhs))


_bitwise("and", np.bitwise_and)
_bitwise("or", np.bitwise_or)
_bitwise("xor", np.bitwise_xor)


@operator(
    "add_n",
    "ElementWiseSum",
    elementwise=True,
    joined_by=lambda attrs: ("add_n", attrs),
    infer=same_shapes,
    ignored=("num_args",),
    reference=lambda *args: sum(args),
    example=example([1, 2], [3, 4], [5, 6]),
    samples=[sample((5, 4), (5, 4), (5, 4))],
)
def add_n(*args: Node) -> Node:
    """The sum of any number of arrays of one shape."""
    _expect_one_shape(*args)
    return functools.reduce(core.add, args)


def choose(condition: Node, x: Node, y: Node | None = None) -> Node:
    """`x` where `condition` is nonzero, else `y` or zero. The condition's dtype has no say in the result's."""
    values = [x] if y is None else [x, y]
    dtype = core.common_dtype(values)
    then, *otherwise = (expr.cast(expr.arg(k, v.dtype), dtype) for k, v in enumerate(values, 1))
    function = select(not_equal(expr.arg(0, condition.dtype), 0), then, otherwise[0] if otherwise else 0)
    operands = [condition, *values]
    return core.apply(function, operands, core.broadcast_shape(*(v.shape for v in operands)))


@operator(
    "where",
    takes_masks=True,
    infer=lambda known, names, attrs: {n: known[k] for k in "xy" if k in known for n in names if n not in known},
    reference=lambda c, x, y: np.where(c.reshape(c.shape + (1,) * (x.ndim - c.ndim)) != 0, x, y),
    example=example([1, 0, 1], [1, 2, 3], [7, 8, 9]),
    samples=[sample(Ids((5, 4), 2), (5, 4), (5, 4)), sample(Ids((5,), 2), (5, 4), (5, 4))],
)
def where(condition: Node, x: Node, y: Node) -> Node:
    """`x` where `condition` is nonzero, and `y` elsewhere, with broadcasting. A vector of conditions chooses rows."""
    if condition.ndim == 1:
        condition = along(condition, 0, max(x.ndim, y.ndim))
    return choose(condition, x, y)


@operator(
    "_where",
    takes_masks=True,
    infer=OPERATORS["where"].infer,
    reference=np.where,
    example=example([1, 0], [[1, 2], [3, 4]], [0]),
    samples=[sample(Ids((4,), 2), (4, 4), (4, 1))],
)
def numpy_where(condition: Node, x: Node, y: Node) -> Node:
    """`np.where`: as `where`, but a vector of conditions broadcasts like any other operand."""
    return choose(condition, x, y)
