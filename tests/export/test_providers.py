"""What the GPU runtimes are asked to do, as far as a machine without one can tell."""

import os
import re
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

from tests.export.reference import assert_close, in_timm
from tests.standin.runtime import gpu_providers
from trunkhub import cache_usage, clear_cache
from trunkhub.core.cache import cache_dir
from trunkhub_export import export, load_extractor
from trunkhub_export.running.backends.providers import CPU, CUDA, TENSORRT

EARLIER = Path(__file__).parents[1] / "stored/release-0.1/run/model/exports/model.pt"


@pytest.fixture
def record():
    with gpu_providers(2) as found:
        yield found


def tf32_flags(program):
    graph = program.inlined_graph  # its nodes live no longer than it does
    convolutions = graph.findAllNodes("aten::_convolution")
    place = [a.name for a in torch.ops.aten._convolution.default._schema.arguments]
    return {node.inputsAt(place.index("allow_tf32")).toIValue() for node in convolutions}


@pytest.mark.parametrize("preprocess", [False, True])
def test_no_convolution_of_a_torchscript_export_allows_tf32(resnet, tmp_path, preprocess):
    export(resnet, tmp_path / "net.pt", preprocess=preprocess)
    assert tf32_flags(torch.jit.load(tmp_path / "net.pt")) == {False}
    assert torch.backends.cudnn.conv.fp32_precision == "tf32"


def test_an_earlier_export_loses_tf32_as_it_is_loaded():
    assert tf32_flags(torch.jit.load(EARLIER)) == {True}
    assert tf32_flags(load_extractor(EARLIER).backend.program) == {False}


def test_copies_to_and_from_the_gpu_are_waited_for(record, onnx_file, resnet, photos):
    extractor = load_extractor(onnx_file, device="cuda", gpu=1)
    assert extractor.provider == CUDA
    assert record.options[0]["use_tf32"] == 0
    assert_close(extractor(photos), in_timm(resnet, photos, num_classes=0))


def test_one_engine_serves_every_batch_size_and_process(record, onnx_file, resnet, photos):
    expected = in_timm(resnet, photos, num_classes=0)
    for gpu in (0, 1):
        extractor = load_extractor(onnx_file, tensorrt=True, gpu=gpu)
        assert extractor.provider == TENSORRT
        for size in (1, 2, 5):
            assert_close(extractor(photos, batch_size=size), expected)
    assert record.engines_built == 1
    assert cache_usage()["tensorrt"] > 0
    clear_cache()
    assert cache_usage()["tensorrt"] == 0


@pytest.mark.slow
def test_an_engine_follows_its_files_weights_and_precision(
    record, onnx_file, models, clothes, photos, tmp_path
):
    file, other = tmp_path / "net.onnx", models("resnet", seed=1)
    shutil.copy(onnx_file, file)
    load_extractor(file, tensorrt=True)
    flags = [(record.options[-1]["trt_fp16_enable"], record.options[-1]["trt_int8_enable"])]
    for precision in ("fp16", "int8"):
        options = {
            precision: True,
            "min_cosine": 0.5,
            "min_agreement": 0,
            "overwrite": True,
            "device": "cpu",
        }
        export(other, file, data=clothes, **options)
        expected = load_extractor(file, device="cpu")(photos)
        assert_close(load_extractor(file, tensorrt=True)(photos), expected)
        flags += [(record.options[-1]["trt_fp16_enable"], record.options[-1]["trt_int8_enable"])]
    assert flags == [(False, False), (True, False), (False, True)]


def test_a_graph_that_tensorrt_takes_in_parts_runs_without_a_profile(record, onnx_file, photos):
    record.splits_graphs = True
    expected = load_extractor(onnx_file, device="cpu")(photos)
    assert_close(load_extractor(onnx_file, tensorrt=True)(photos), expected)
    assert record.options[-1]["trt_engine_cache_enable"]


def test_tensorrts_options_are_ones_that_the_installed_provider_knows(record, onnx_file):
    libraries = list(Path(onnxruntime.__file__).parent.rglob("*providers_tensorrt*"))
    if not libraries:
        pytest.skip("this ONNX Runtime has no TensorRT provider")
    known = set(re.findall(rb"trt_\w+", libraries[0].read_bytes()))
    load_extractor(onnx_file, tensorrt=True)
    assert {key.encode() for key in record.options[0]} - known == {b"device_id"}


def test_an_onnx_file_on_mps_says_that_it_runs_on_the_cpu(onnx_file, caplog):
    assert load_extractor(onnx_file, device="mps").provider == CPU
    assert "cannot use 'mps'" in caplog.text


def test_a_batch_beyond_the_engines_profile_is_split(record, onnx_file):
    batch = np.random.default_rng(0).standard_normal((300, 3, 64, 64), np.float32)
    expected = load_extractor(onnx_file, device="cpu").run(batch)
    assert_close(load_extractor(onnx_file, tensorrt=True).run(batch), expected)


def test_a_damaged_engine_is_built_again(record, onnx_file, resnet, photos):
    load_extractor(onnx_file, tensorrt=True)
    (engine,) = cache_dir().rglob("*.engine")
    engine.write_bytes(engine.read_bytes()[:100])
    found = load_extractor(onnx_file, tensorrt=True)(photos)
    assert_close(found, in_timm(resnet, photos, num_classes=0))
    assert record.engines_built == 2


def test_an_engine_folder_that_became_read_only_costs_only_time(record, onnx_file, monkeypatch):
    load_extractor(onnx_file, tensorrt=True)
    monkeypatch.setattr(os, "access", lambda path, _: not Path(path).is_relative_to(cache_dir()))
    assert load_extractor(onnx_file, tensorrt=True).provider == TENSORRT
    assert record.engines_built == 2
