import logging

import pytest

# pytest gives a handler to each logger that does not propagate, and PyTorch then describes every step of an export.
logging.getLogger("torch.__trace").disabled = True


def pytest_collect_file():
    pytest.importorskip("torch", reason="PyTorch is not installed")


@pytest.fixture(autouse=True)
def _seeded():
    import torch

    logging.getLogger("torch.__trace").handlers.clear()
    torch.manual_seed(0)
