import pytest
import torch

from trunkhub.core import hardware
from trunkhub_export.running.backends import providers


@pytest.fixture
def apple(standin, monkeypatch):
    """Have trunkhub take the stand-in for Apple's GPU, and give it that one's limits.

    torch cannot make a tensor that reports `mps` elsewhere, so `cuda` is what MPS is called here.
    """
    standin.is_apple = True
    monkeypatch.setattr(hardware, "MPS", "cuda")
    monkeypatch.setattr(hardware, "GPU", "absent")
    monkeypatch.setattr(providers, "count_gpus", lambda: 0)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.mps, "driver_allocated_memory", lambda: 0)
    monkeypatch.setattr("torch.utils._foreach_utils._get_foreach_kernels_supported_devices", list)
    return standin
