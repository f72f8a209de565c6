import doctest

import pytest

from graphc import nd, sym
from graphc._calling import calls
from tests.support.operator_samples import RECORDS

TEXTS = {operator.name: calls.docstring(operator) for operator in RECORDS}
TEXTS |= {item.__name__: item.__doc__ for item in (sym.Symbol, sym.Variable, sym.Group, sym.load_json)}


@pytest.mark.parametrize("name", TEXTS)
@pytest.mark.sampled(5)
def test_the_example_in_a_docstring_runs_as_shown(name):
    test = doctest.DocTestParser().get_doctest(TEXTS[name], {"nd": nd, "sym": sym}, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(test)
    assert attempted and not failed


def test_a_misspelt_operator_suggests_the_nearest():
    with pytest.raises(AttributeError, match="Did you mean 'FullyConnected'"):
        sym.FullyConected  # noqa: B018
