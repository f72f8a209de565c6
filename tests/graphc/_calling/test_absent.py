import pytest

import graphc


@pytest.mark.parametrize("module", [graphc.sym, graphc.nd])
def test_an_operator_that_is_out_of_scope_is_no_attribute_and_says_why(module):
    assert not hasattr(module, "Deconvolution")
    with pytest.raises(graphc.UnsupportedError, match="out of scope"):
        module.Deconvolution  # noqa: B018
    with pytest.raises(graphc.UnsupportedError, match="out of scope"):
        exec(f"from {module.__name__} import Deconvolution")
