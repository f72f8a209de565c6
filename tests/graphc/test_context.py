import pytest

import graphc


def test_contexts_compare_by_value_and_nest():
    assert graphc.cpu(1) == graphc.Context("cpu", 1) != graphc.cpu() and str(graphc.gpu(2)) == "gpu(2)"
    with graphc.cpu(1):
        with graphc.cpu(2):
            assert graphc.current_context() == graphc.cpu(2)
        assert graphc.current_context() == graphc.cpu(1)
    assert graphc.current_context() == graphc.cpu()


def test_a_gpu_is_refused_where_it_is_used():
    with graphc.gpu(), pytest.raises(graphc.UnsupportedError, match=r"gpu\(0\).*CPU only"):
        graphc.nd.zeros(1)
    with pytest.raises(graphc.InvalidTypeError, match="ctx is 'float32'"):
        graphc.nd.zeros(1, "float32")
