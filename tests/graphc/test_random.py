import json
from concurrent.futures import ThreadPoolExecutor

import pytest

import graphc
from graphc import random
from graphc._running import seeds


def test_a_saved_state_resumes_the_stream():
    random.seed(3)
    seeds.next_seed()
    state = json.dumps(seeds.get_state())
    expected = [seeds.next_seed() for _ in range(3)]
    random.seed(4)
    assert seeds.next_seed() not in expected
    seeds.set_state(json.loads(state))
    assert [seeds.next_seed() for _ in range(3)] == expected and seeds.current_seed() == 3
    assert all(0 <= seed < 2**63 for seed in expected)


def test_threads_share_one_stream_without_repeats():
    random.seed(1)
    expected = {seeds.next_seed() for _ in range(8000)}
    random.seed(1)
    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(lambda _: [seeds.next_seed() for _ in range(2000)], range(4)))
    assert {seed for part in parts for seed in part} == expected and len(expected) == 8000


@pytest.mark.parametrize(
    "state", [None, {}, {"version": 2, "seed": 0, "draws": 0}, {"version": 1, "seed": "0", "draws": 0}]
)
def test_a_foreign_state_is_refused(state):
    with pytest.raises(graphc.FormatError):
        seeds.set_state(state)


def test_a_seed_is_an_integer():
    with pytest.raises(graphc.InvalidTypeError, match="integer"):
        random.seed(1.5)
