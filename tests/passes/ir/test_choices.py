import pytest

from graphc import InvalidValueError, sym
from graphc.passes.ir.choices import CHOICES, without


def test_an_unknown_choice_is_an_error_at_bind_that_lists_them_all():
    with without("fuze"), pytest.raises(InvalidValueError, match="Did you mean 'fuse'") as caught:
        (sym.var("x") * 2).simple_bind(x=(2,))
    assert [name for name in CHOICES if name not in str(caught.value)] == []
