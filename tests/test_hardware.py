"""Choosing and seeding devices that this machine need not have."""

import sys

import pytest
import torch

from trunkhub import InputError
from trunkhub.core import hardware

MPS = torch.device("mps", 0)


@pytest.fixture
def mac(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)


@pytest.mark.usefixtures("mac")
def test_auto_takes_mps_in_a_process_alone(monkeypatch):
    assert hardware.resolve_device("auto") == hardware.resolve_device("mps") == MPS
    assert hardware.resolve_device("auto", mps=False) == hardware.resolve_device("cpu")
    with pytest.raises(InputError, match="'cuda' was asked for"):
        hardware.resolve_device("cuda")
    with pytest.raises(InputError, match="2 processes cannot share 'mps'"):
        hardware.check_process_count("mps", 2)
    hardware.check_process_count("auto", 2)
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert hardware.resolve_device("auto", 1).type == "cpu"
    with pytest.raises(InputError, match="2 processes cannot share 'mps'"):
        hardware.resolve_device("mps", 1)


def test_mps_without_it_is_an_error(cli, model_folder, clothes, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    outcome = cli("embed", model_folder, clothes, "--out", tmp_path / "e.npy", "--device", "mps")
    assert outcome.code == 2
    assert "finds no Apple GPU" in outcome.err


def test_mps_is_seeded_and_restored_through_its_own_module(monkeypatch):
    own = torch.Generator().manual_seed(5)
    monkeypatch.setattr(torch.mps, "manual_seed", own.manual_seed)
    monkeypatch.setattr(torch.mps, "get_rng_state", lambda device: own.get_state())
    monkeypatch.setattr(torch.mps, "set_rng_state", lambda state, device: own.set_state(state))
    with hardware.training_state(MPS):
        hardware.seed_generators(MPS, "dropout", 1, 2)
        assert own.initial_seed() == torch.initial_seed() != 5
    assert own.initial_seed() == 5


def test_the_cpus_bfloat16_says_nothing_of_mps(monkeypatch):
    monkeypatch.setattr(hardware, "has_native_bf16", lambda: True)
    assert hardware.autocast_dtype("auto", torch.device("cpu")) == torch.bfloat16
    assert hardware.autocast_dtype("auto", MPS) is None


@pytest.mark.parametrize(("system", "nccl"), [("win32", False), ("linux", True)])
def test_gpu_ranks_use_nccl_except_on_windows(system, nccl, monkeypatch):
    monkeypatch.setattr(torch.cuda, "set_device", lambda device: None)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", system)
        backend = hardware.claim_device(torch.device("cuda", 0))
    assert "gloo" in backend
    assert ("nccl" in backend) == nccl
