"""Which provider runs, and `doctor`."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
import torch

from tests.export.reference import assert_close, in_timm
from trunkhub import InputError, clear_cache
from trunkhub_export import diagnosis, embed, export, installation, load_extractor
from trunkhub_export.running.backends import providers

without_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")


def need_the_cuda_provider():
    if providers.CUDA not in onnxruntime.get_available_providers():
        pytest.skip("needs onnxruntime-gpu")


@pytest.fixture
def broken_gpu(monkeypatch):
    """Claim a GPU that is not there, so that the real runtime meets a provider that fails."""
    for module in (providers, diagnosis):
        monkeypatch.setattr(module, "count_gpus", lambda: 1)
    monkeypatch.setattr(providers, "preload_libraries", lambda: None)


@without_gpu
@pytest.mark.parametrize("model", ["resnet", "onnx_file"])
def test_cuda_without_a_gpu_is_an_error(request, cli, clothes, tmp_path, model):
    model = request.getfixturevalue(model)
    outcome = cli("embed", model, clothes, "--out", tmp_path / "e.npy", "--device", "cuda")
    assert outcome.code == 2
    assert len(outcome.err.splitlines()) == 1
    assert "'cuda' was asked for" in outcome.err
    assert not list(tmp_path.iterdir())


@without_gpu
@pytest.mark.usefixtures("broken_gpu")
def test_a_provider_that_cannot_start_is_never_silent(onnx_file, caplog):
    with pytest.raises(InputError, match=r"'cuda' was asked for.*CUDAExecutionProvider"):
        load_extractor(onnx_file, device="cuda")
    with pytest.raises(InputError, match=r"TensorRT was asked for.*TensorrtExecutionProvider"):
        load_extractor(onnx_file, tensorrt=True)
    assert load_extractor(onnx_file).provider == "CPUExecutionProvider"
    assert "running on the CPU, because" in caplog.text


def test_wrong_device_options_are_named(onnx_file, resnet):
    with pytest.raises(InputError, match="unknown device 'gpu'"):
        load_extractor(onnx_file, device="gpu")
    with pytest.raises(InputError, match="TensorRT runs ONNX files"):
        load_extractor(resnet, tensorrt=True)


def test_doctor_reports_what_really_works(cli):
    outcome = cli("doctor", "--json")
    found = json.loads(outcome.out)
    assert outcome.code == 0
    assert found["problems"] == []
    assert found["versions"]["torch"].partition("+")[0] == torch.__version__.partition("+")[0]
    assert found["providers"]["CPUExecutionProvider"] == "works"
    assert (found["providers"]["CUDAExecutionProvider"] == "works") == torch.cuda.is_available()


@pytest.mark.parametrize("pair", ["onnxruntime onnxruntime-gpu", "trunkhub trunkhub-runtime"])
def test_doctor_diagnoses_packages_that_overwrite_each_other(pair, cli, tmp_path, monkeypatch):
    for name in pair.split():
        if installation.installed_version(name) is None:
            record = tmp_path / f"{name.replace('-', '_')}-1.0.dist-info"
            record.mkdir()
            (record / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")
    monkeypatch.syspath_prepend(tmp_path)
    outcome = cli("doctor")
    assert outcome.code == 1
    assert f"pip uninstall {pair}" in outcome.out


@without_gpu
@pytest.mark.usefixtures("broken_gpu")
def test_doctor_finds_a_gpu_that_goes_unused():
    pytorch, runtime = diagnosis.doctor().problems
    assert "this PyTorch" in pytorch
    assert "cannot use CUDAExecutionProvider" in runtime


@pytest.mark.gpu
@pytest.mark.parametrize("fp16", [False, True])
@pytest.mark.parametrize("suffix", [".onnx", ".pt", ".pt2"])
@pytest.mark.parametrize("preprocess", [False, True])
def test_cuda_matches_eager_pytorch(resnet, photos, tmp_path, suffix, fp16, preprocess, standin):
    if suffix == ".onnx":
        need_the_cuda_provider()
    file = tmp_path / f"net{suffix}"
    result = export(resnet, file, fp16=fp16, preprocess=preprocess, device="cuda")
    extractor = load_extractor(file)
    assert extractor.provider == result.settings["provider"]
    assert extractor.provider == ("CUDAExecutionProvider" if suffix == ".onnx" else "cuda:0")
    share = 2e-2 if fp16 or preprocess else 1e-4
    assert_close(extractor(photos), in_timm(resnet, photos, num_classes=0), share)
    assert not standin or not standin.tf32_convolutions, "TF32 was allowed"


@pytest.mark.gpu
@pytest.mark.parametrize("model", ["resnet", "onnx_file"])
def test_embedding_on_a_gpu_matches_the_cpu(request, tmp_path, model, standin):
    if model == "onnx_file":
        need_the_cuda_provider()
    model = request.getfixturevalue(model)
    on_cpu = embed(model, "sample", tmp_path / "cpu.npy", split="test", device="cpu")
    clear_cache()  # of features, which all devices share
    nproc = 1 if standin else 2  # the stand-in does not reach other processes
    on_gpus = embed(model, "sample", tmp_path / "gpu.npy", split="test", device="cuda", nproc=nproc)
    assert_close(np.load(on_gpus), np.load(on_cpu))


@pytest.mark.gpu
def test_threads_that_share_a_session_each_get_their_own_batch(onnx_file, standin):
    """A batch this large is still on its way to the GPU when the call that sent it returns."""
    need_the_cuda_provider()
    on_cpu, on_gpu = (load_extractor(onnx_file, device=device) for device in ("cpu", "cuda"))
    shape = 8, 8 if standin else 1024, *on_cpu.preprocessing.input_size
    batches = np.random.default_rng(0).standard_normal(shape, np.float32)
    with ThreadPoolExecutor(4) as pool:
        for batch, found in zip(batches, pool.map(on_gpu.run, batches), strict=True):
            assert_close(found, on_cpu.run(batch))
