"""Every format and option against plain timm, from image files."""

import json
import re
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import timm
import torch
from PIL import Image

from tests.export.reference import CLASSES, PREPROCESSING, assert_close, in_timm
from trunkhub import InputError
from trunkhub_export import export, load_extractor

slow = pytest.mark.slow
SUFFIXES = (".onnx", ".pt", ".pt2")
QUICK = {("vit", ".onnx"), ("resnet", ".pt2")}


def cases(families, quick=frozenset()):
    """Pair families with formats. TorchScript is always quick; the other two exporters are not."""
    return [
        pytest.param(f, s, marks=() if s == ".pt" or (f, s) in quick else slow)
        for f in families
        for s in SUFFIXES
    ]


def assert_no_local_path(file):
    contents = [file.read_bytes()]
    if file.suffix != ".onnx":
        with zipfile.ZipFile(file) as archive:
            contents += [archive.read(name) for name in archive.namelist()]
            inputs = [member for member in archive.infolist() if "sample_inputs" in member.filename]
            assert sum(member.file_size for member in inputs) < 2000
    places = [sys.prefix, file.parent, Path(__file__).parents[2], "site-packages", ".draft-"]
    for content in contents:
        assert not [place for place in places if str(place).encode() in content]
        assert not re.search(rb'\.py[":]', content)


@pytest.mark.parametrize(
    ("family", "suffix"),
    cases(["resnet", "mobilenet", "densenet", "convnext", "vit", "deit"], QUICK),
)
def test_an_export_is_one_clean_file_that_matches_timm(models, photos, tmp_path, family, suffix):
    file = tmp_path / f"net{suffix}"
    export(models(family), file, data=photos[0].parent)
    extractor, expected = load_extractor(file), in_timm(models(family), photos, num_classes=0)
    assert list(tmp_path.iterdir()) == [file]
    assert extractor.runtime == {".onnx": "onnx", ".pt": "torchscript", ".pt2": "pt2"}[suffix]
    for batch_size in (1, 2, 5):
        assert_close(extractor(photos, batch_size=batch_size), expected)
    assert_no_local_path(file)


def test_an_onnx_file_is_valid_and_describes_itself(onnx_file, resnet):
    model = onnx.load(onnx_file)
    onnx.checker.check_model(model, full_check=True)
    record = json.loads({entry.key: entry.value for entry in model.metadata_props}["trunkhub"])
    provenance = json.loads((resnet / "config.json").read_text())["trunkhub"]
    assert record["format"] == 1
    assert record["provenance"] == provenance
    assert record["weights_hash"] == provenance["weights_hash"]
    assert record["preprocessing"] == PREPROCESSING.model_dump(mode="json")
    assert record["outputs"] == {"embeddings": 16}
    assert record["classes"] == list(CLASSES)
    assert model.graph.input[0].type.tensor_type.shape.dim[0].dim_param == "batch"
    assert_no_local_path(onnx_file)


def test_onnx_with_preprocessing_takes_raw_pixels(raw_onnx_file, resnet, photos):
    onnx.checker.check_model(raw_onnx_file, full_check=True)
    extractor, expected = load_extractor(raw_onnx_file), in_timm(resnet, photos, num_classes=0)
    assert_close(extractor(photos), expected, 5e-3)
    assert_close(extractor.run(np.asarray(Image.open(photos[0]))[None]), expected[:1], 5e-3)
    assert extractor.variant == "float32+preprocess"
    assert_no_local_path(raw_onnx_file)


@pytest.mark.parametrize("suffix", [".pt", pytest.param(".pt2", marks=slow)])
def test_a_program_with_preprocessing_runs_in_plain_torch(resnet, photos, tmp_path, suffix):
    file = tmp_path / f"raw{suffix}"
    export(resnet, file, preprocess=True, data=photos[0].parent)
    program = torch.jit.load(file) if suffix == ".pt" else torch.export.load(file).module()
    found = torch.cat([program(torch.tensor(np.asarray(Image.open(p)))[None]) for p in photos])
    assert_close(found.numpy(), in_timm(resnet, photos, num_classes=0), 5e-3)
    assert_no_local_path(file)


@pytest.mark.parametrize(("family", "suffix"), cases(["resnet", "vit"], {("resnet", ".onnx")}))
def test_fp16_halves_the_weights_and_keeps_float32_outside(
    models, photos, tmp_path, family, suffix
):
    file = tmp_path / f"half{suffix}"
    result = export(models(family), file, fp16=True, returns="normalized", data=photos[0].parent)
    expected = in_timm(models(family), photos, num_classes=0)
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    assert_close(load_extractor(file)(photos), expected, 2e-2)
    assert result.metrics["relative_error"] > 1e-5  # float32 would be closer than this
    if suffix == ".onnx":
        onnx.checker.check_model(file, full_check=True)
        weights = [t for t in onnx.load(file).graph.initializer if len(t.dims) == 4]
        assert {tensor.data_type for tensor in weights} == {onnx.TensorProto.FLOAT16}


@pytest.mark.parametrize(("family", "suffix"), cases(["deit"]))
def test_logits_are_the_models_own(models, photos, tmp_path, family, suffix):
    export(models(family), tmp_path / f"logits{suffix}", returns="logits", data=photos[0].parent)
    extractor = load_extractor(tmp_path / f"logits{suffix}")
    assert_close(extractor.head(extractor(photos)), in_timm(models(family), photos))
    assert extractor.head.classes == CLASSES


@pytest.mark.parametrize(("family", "suffix"), cases(["densenet", "vit"]))
def test_feature_maps_are_timms(models, photos, tmp_path, family, suffix):
    file = tmp_path / f"maps{suffix}"
    export(models(family), file, returns="maps", stages=[-1, 1], data=photos[0].parent)
    extractor, last = load_extractor(file), {"densenet": 4, "vit": 2}[family]
    found = extractor.outputs(PREPROCESSING(photos))
    assert list(found) == ["stage1", f"stage{last}"]
    expected = in_timm(models(family), photos, features_only=True, out_indices=(1, last))
    for stage, wanted in zip(found.values(), expected, strict=True):
        assert_close(stage, wanted)
    with pytest.raises(InputError, match="returns feature maps"):
        extractor(photos)


@pytest.mark.parametrize(("family", "names"), [("resnet", "01234"), ("vit", "012")])
def test_feature_maps_default_to_timms_stages(models, photos, tmp_path, family, names):
    export(models(family), tmp_path / "maps.pt", returns="maps", data=photos[0].parent)
    found = load_extractor(tmp_path / "maps.pt").outputs(PREPROCESSING(photos))
    assert list(found) == [f"stage{name}" for name in names]


@pytest.mark.parametrize(("family", "suffix"), cases(["resnet", "convnext", "vit"]))
def test_a_dynamic_size_takes_other_shapes(models, photos, tmp_path, family, suffix):
    file = tmp_path / f"any{suffix}"
    export(models(family), file, dynamic_size=True, data=photos[0].parent)
    arguments = {"dynamic_img_size": True} if family == "vit" else {}
    model = timm.create_model(f"local-dir:{models(family)}", True, num_classes=0, **arguments)
    images = torch.randn(3, 3, 176, 80, generator=torch.Generator().manual_seed(0))
    assert_close(load_extractor(file).run(images.numpy()), model.eval()(images).detach().numpy())


def test_an_architecture_of_one_size_refuses_a_dynamic_one(models, tmp_path):
    with pytest.raises(InputError, match=r"one image size only.*drop `dynamic_size`"):
        export(models("levit"), tmp_path / "any.onnx", dynamic_size=True)
    assert not list(tmp_path.iterdir())


def test_a_model_without_a_classifier_exports_embeddings_only(models, tmp_path):
    export(models("resnet", 0), tmp_path / "net.pt")
    assert load_extractor(tmp_path / "net.pt").head is None
    with pytest.raises(InputError, match="no classifier"):
        export(models("resnet", 0), tmp_path / "logits.pt", returns="logits")


@pytest.mark.parametrize("options", [{"head": False}, {"returns": "normalized"}])
def test_the_head_is_left_out_if_unwanted_or_invalid(resnet, tmp_path, options):
    export(resnet, tmp_path / "net.pt", **options)
    assert load_extractor(tmp_path / "net.pt").head is None
