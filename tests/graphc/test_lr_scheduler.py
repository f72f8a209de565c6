import pytest

from graphc import GraphcError
from graphc.lr_scheduler import CosineScheduler, FactorScheduler, MultiFactorScheduler, PolyScheduler

WARM = {"base_lr": 1, "warmup_steps": 2, "warmup_begin_lr": 0.1}
RECORDED_FROM_MXNET = [
    (FactorScheduler(3, 0.5, 0.2, **WARM), [0.1, 0.55, 1, 1, 0.5, 0.5, 0.5, 0.25, 0.25, 0.25, 0.2, 0.2]),
    (MultiFactorScheduler([3, 6], 0.5, warmup_mode="constant", **WARM), [0.1, 0.1, 1, 1, 0.5, 0.5, 0.5, 0.25, 0.25]),
    (
        PolyScheduler(10, 1, 2, 0.1, 2),
        [0, 0.5, 1, 0.789062, 0.60625, 0.451562, 0.325, 0.226562, 0.15625, 0.114063, 0.1, 0.1],
    ),
    (
        CosineScheduler(10, 1, 0.1, 2),
        [0, 0.5, 1, 0.965746, 0.868198, 0.722208, 0.55, 0.377792, 0.231802, 0.134254, 0.1, 0.1],
    ),
]


@pytest.mark.parametrize(("schedule", "rates"), RECORDED_FROM_MXNET)
def test_rates_are_mxnets_in_any_order(schedule, rates):
    for count in [*reversed(range(len(rates))), *range(len(rates))]:
        assert schedule(count) == pytest.approx(rates[count], abs=1e-6)


def test_a_new_base_rate_moves_the_warm_up_and_the_decay():
    schedule = PolyScheduler(6, pwr=1, warmup_steps=2)
    schedule.base_lr = 4
    assert [schedule(count) for count in (1, 2, 4)] == [2, 4, 2]


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: FactorScheduler(0), "step"),
        (lambda: FactorScheduler(1, 2), "factor"),
        (lambda: MultiFactorScheduler([3, 3]), "rising"),
        (lambda: MultiFactorScheduler(3), "list"),
        (lambda: CosineScheduler(2, warmup_steps=2), "max_update"),
        (lambda: PolyScheduler(5, warmup_mode="cubic"), "warmup_mode"),
    ],
)
def test_a_bad_argument_is_named(make, named):
    with pytest.raises(GraphcError, match=named):
        make()
