"""Filters in the frequency domain train as in PyTorch."""

import pytest
import torch
from torch.fft import irfft, rfft

import graphc
from tests.support.twins import Clicks, Twins, clicks


def twins_for(function, length):
    model = Clicks()
    model.filter = torch.nn.Parameter(torch.randn(1, length // 2 + 1, 4, 2))
    return Twins(model, lambda model, ids: sum(x.sin().mean() for x in function(model.table(ids), model.filter)))


@pytest.mark.slow
@pytest.mark.parametrize("length", [6, 7])
def test_filters_agree_with_pytorch(length):
    def filtered(x, weight):
        spectrum = rfft(x, dim=1, norm="ortho")
        learnt = irfft(spectrum * torch.view_as_complex(weight), n=x.size(1), dim=1, norm="ortho")
        low = spectrum.clone()[:]
        low[:, 2:, :] = 0
        correlated = rfft(x.mT, 9) * torch.conj(rfft(x.mT.tanh(), 9, norm="forward"))
        mixed = weight[..., 0] * spectrum + 1j
        return learnt, irfft(low, dim=1), irfft(correlated, 5), irfft(mixed, 12, 1), rfft(x, 3).abs(), mixed.imag

    twins = twins_for(filtered, length)
    for rows in (5, 3):
        twins(clicks(rows, rows, length)[0])
    assert twins.step.captures == 1


def test_any_other_work_on_complex_tensors_is_refused():
    with pytest.raises(graphc.UnsupportedError, match="(?s)test_spectra.py.*no angle for complex"):
        twins_for(lambda x, _: [torch.angle(rfft(x))], 3).step(clicks(0)[0])
