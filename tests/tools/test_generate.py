import pytest

from tools import generate


@pytest.mark.slow
def test_the_stubs_and_the_table_of_operators_are_not_stale():
    stale = [path for path, text in generate.files().items() if (generate.ROOT / path).read_text("utf-8") != text]
    assert not stale, "run python -m tools.generate"
