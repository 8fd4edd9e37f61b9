"""DINOv3, CLIP, SigLIP and ConvNeXt compute what their authors' models do."""

import json

import numpy as np
import pytest
import timm
import torch
import transformers as hf
from PIL import Image

import trunkhub
import trunkhub_serve
from trunkhub import InputError
from trunkhub.models.config import architecture_of, config_of
from trunkhub.models.resolver import resolve_model
from trunkhub_export import export, load_extractor
from trunkhub_train import fit, train

LAYERS = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 72}
VIT = LAYERS | {"num_hidden_layers": 3, "patch_size": 8, "image_size": 32}
NAFLEX = LAYERS | {"num_hidden_layers": 3, "patch_size": 8, "num_patches": 9}
TEXT = LAYERS | {"num_hidden_layers": 1, "vocab_size": 8, "bos_token_id": 0, "eos_token_id": 1}
STAGES = {"hidden_sizes": [8, 8, 16, 16], "depths": [1, 1, 3, 1]}
SQUARE = {"height": 32, "width": 32}

DINOV3_PROCESSOR = ("DINOv3ViTImageProcessor", {"size": SQUARE})
CLIP_PROCESSOR = ("CLIPImageProcessor", {"size": {"shortest_edge": 32}, "crop_size": SQUARE})
GATED = {"use_gated_mlp": True, "hidden_act": "silu", "query_bias": False, "value_bias": False}
FAMILIES = {
    "dinov3": ("DINOv3ViTModel", VIT | {"num_register_tokens": 4}, DINOV3_PROCESSOR),
    "dinov3 convnext": ("DINOv3ConvNextModel", STAGES, DINOV3_PROCESSOR),
    "clip": (
        "CLIPModel",
        {"vision_config": VIT, "text_config": TEXT, "projection_dim": 12},
        CLIP_PROCESSOR,
    ),
    "siglip": (
        "SiglipModel",
        {"vision_config": VIT, "text_config": TEXT},
        ("SiglipImageProcessor", {"size": SQUARE}),
    ),
    "siglip2": (
        "Siglip2Model",
        {"vision_config": NAFLEX, "text_config": TEXT},
        ("Siglip2ImageProcessor", {"patch_size": 8, "max_num_patches": 16}),
    ),
    "convnext": (
        "ConvNextForImageClassification",
        STAGES,
        ("ConvNextImageProcessor", {"size": {"shortest_edge": 32}, "crop_pct": 0.8}),
    ),
}
VARIANTS = FAMILIES | {
    "gated dinov3": ("DINOv3ViTModel", VIT | GATED, DINOV3_PROCESSOR),
    "clip encoder": ("CLIPVisionModel", VIT | {"hidden_act": "gelu"}, CLIP_PROCESSOR),
    "projecting clip encoder": ("CLIPVisionModelWithProjection", VIT, CLIP_PROCESSOR),
}


def save(kind, folder):
    """Save a model in which no tensor keeps a constant initial value, and its processor."""
    torch.manual_seed(0)
    name, settings, (processor_name, processor_settings) = VARIANTS[kind]
    network = getattr(hf, name)
    model = network(network.config_class(**settings)).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
    model.save_pretrained(folder)
    processor = getattr(hf, processor_name)(**processor_settings)
    processor.save_pretrained(folder)
    return model, processor


@torch.no_grad()
def their_embedding(model, inputs):
    if hasattr(model, "get_image_features"):
        return model.get_image_features(**inputs).pooler_output.numpy()
    if hasattr(model, "visual_projection"):
        return model(**inputs).image_embeds.numpy()
    return getattr(model, "convnext", model)(**inputs).pooler_output.numpy()


def picture(kind=None):
    """Smooth and oblong, but square for NaFlex, whose processor keeps an image's shape."""
    noise = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
    size = (300, 300) if kind == "siglip2" else (450, 300)
    return Image.fromarray(noise).resize(size, Image.Resampling.BICUBIC)


def cosine(first, second):
    return (first * second).sum() / np.linalg.norm(first) / np.linalg.norm(second)


@pytest.mark.parametrize("kind", VARIANTS)
def test_a_picture_gets_transformers_embedding(kind, tmp_path):
    model, processor = save(kind, tmp_path)
    expected = their_embedding(model, processor(picture(kind), return_tensors="pt"))
    assert cosine(load_extractor(tmp_path)([picture(kind)]), expected) > 0.9999


def test_an_oblong_picture_gets_naflexs_embedding_at_the_size_that_transformers_picks(tmp_path):
    model, processor = save("siglip2", tmp_path)
    inputs = processor(picture(), return_tensors="pt")
    height, width = (NAFLEX["patch_size"] * inputs["spatial_shapes"][0]).tolist()
    assert height < width
    found = load_extractor(tmp_path, image_size=(height, width))([picture()])
    assert cosine(found, their_embedding(model, inputs)) > 0.9999


@pytest.mark.parametrize("kind", [kind for kind in FAMILIES if kind != "siglip2"])
def test_pixels_of_another_size_get_transformers_embedding(kind, tmp_path):
    model, _ = save(kind, tmp_path)
    inputs = {"pixel_values": torch.randn(2, 3, 48, 48)}
    found = load_extractor(tmp_path, image_size=48).run(inputs["pixel_values"].numpy())
    if kind in ("clip", "siglip"):
        inputs["interpolate_pos_encoding"] = True
    np.testing.assert_allclose(found, their_embedding(model, inputs), atol=5e-5)


def test_convnext_keeps_its_classifier(tmp_path):
    model, _ = save("convnext", tmp_path)
    pixels = torch.randn(2, 3, 32, 32)
    found = trunkhub.create_model(tmp_path, pretrained=True).eval()(pixels)
    torch.testing.assert_close(found, model(pixels).logits, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", FAMILIES)
def test_import_takes_the_safetensors_beside_their_configs(kind, tmp_path):
    save(kind, tmp_path / "theirs")
    folder = trunkhub.import_checkpoint(tmp_path / "theirs/model.safetensors", tmp_path / "ours")
    expected = load_extractor(tmp_path / "theirs")([picture()])
    np.testing.assert_array_equal(load_extractor(folder)([picture()]), expected)


@pytest.mark.parametrize("kind", ["dinov3", "dinov3 convnext", "clip", "siglip"])
def test_import_takes_the_safetensors_alone(kind, tmp_path):
    theirs = tmp_path / "theirs"
    save(kind, theirs)
    arch, model_args = architecture_of(resolve_model(theirs))
    model_args.pop("global_pool", None)
    (tmp_path / "tuned.safetensors").write_bytes((theirs / "model.safetensors").read_bytes())
    folder = trunkhub.import_checkpoint(
        tmp_path / "tuned.safetensors",
        tmp_path / "ours",
        arch=arch,
        model_args=model_args,
        image_size=32,
    )
    square = picture().resize((32, 32))
    assert cosine(load_extractor(folder)([square]), load_extractor(theirs)([square])) > 0.9999


def test_import_asks_which_activation_a_bare_clip_checkpoint_has(tmp_path):
    save("clip", tmp_path)
    arch, model_args = architecture_of(resolve_model(tmp_path))
    del model_args["act_layer"]
    file = (tmp_path / "model.safetensors").rename(tmp_path / "tuned.safetensors")
    with pytest.raises(InputError, match="arch='vit_base_patch16_clip_quickgelu_224'"):
        trunkhub.import_checkpoint(file, tmp_path / "ours", arch=arch, model_args=model_args)


def test_a_projection_names_no_classes(tmp_path):
    save("clip", tmp_path)
    with pytest.raises(InputError, match="has no classes"):
        trunkhub_serve.load_predictor(tmp_path)(picture())
    assert trunkhub.model_info(tmp_path)["num_classes"] == 0


def test_fine_tuning_puts_a_classifier_in_the_projections_place(clothes, tmp_path):
    theirs = tmp_path / "theirs"
    save("clip", theirs)
    trained = train(
        "ce-finetune", {"init": theirs, "epochs": 1}, data=clothes, out=tmp_path / "run"
    )
    assert len(load_extractor(trained).head.classes) == 4


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        (
            "vit_base_patch32_clip_224.openai",
            {"model_args": {"act_layer": "quick_gelu"}, "projection": True},
        ),
        ("vit_base_patch32_clip_224.laion2b", {"projection": True}),
        ("vit_base_patch32_clip_224.openai_ft_in1k", {}),
        ("convnext_base.clip_laion2b", {"projection": True}),
        ("vit_small_patch16_dinov3.lvd1689m", {"model_args": {"global_pool": "token"}}),
        ("convnext_tiny.dinov3_lvd1689m", {}),
    ],
)
def test_timms_names_get_their_authors_settings(name, settings):
    assert config_of(resolve_model(name)) == {"architecture": name.split(".")[0], **settings}


def test_openais_clip_by_timms_name_equals_timms_quickgelu_twin():
    small = {"embed_dim": 16, "depth": 1, "num_heads": 2, "img_size": 32}
    ours = trunkhub.create_model("vit_base_patch32_clip_224.openai", **small).eval()
    twin = timm.create_model("vit_base_patch32_clip_quickgelu_224.openai", **small).eval()
    twin.load_state_dict(ours.state_dict())
    pixels = torch.randn(2, 3, 32, 32)
    assert torch.equal(ours(pixels), twin(pixels))


@pytest.fixture
def copy_of_openais_clip(tmp_path):
    """A small model in the folder that timm's Hub repository has, and its embedding of noise."""
    small = {"embed_dim": 16, "depth": 1, "num_heads": 2}
    twin = timm.create_model("vit_base_patch32_clip_quickgelu_224.openai", **small).eval()
    twin.pretrained_cfg["architecture"] = "vit_base_patch32_clip_224"
    with torch.no_grad():
        twin.blocks[0].mlp.fc1.weight *= 50  # so that the activation shows
        timm.models._hub.save_for_hf(twin, tmp_path, model_args=small, safe_serialization=True)
        pixels = torch.randn(1, 3, 224, 224)
        return small, pixels.numpy(), twin(pixels).numpy()


def test_a_local_copy_of_timms_clip_runs_as_openais(copy_of_openais_clip, tmp_path):
    _, pixels, expected = copy_of_openais_clip
    np.testing.assert_allclose(load_extractor(tmp_path).run(pixels), expected, atol=1e-6)


def test_timms_clip_weights_import_as_openais(copy_of_openais_clip, tmp_path):
    small, pixels, expected = copy_of_openais_clip
    folder = trunkhub.import_checkpoint(
        tmp_path / "model.safetensors",
        tmp_path / "ours",
        arch="vit_base_patch32_clip_224.openai",
        model_args=small,
        head=True,
    )
    np.testing.assert_allclose(load_extractor(folder).run(pixels), expected, atol=1e-6)


def test_a_pair_of_encoders_may_leave_out_default_settings(tmp_path):
    config = {"model_type": "siglip", "vision_config": {"model_type": "siglip_vision_model"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    model_args = architecture_of(resolve_model(tmp_path))[1]
    theirs = hf.SiglipConfig.from_pretrained(tmp_path).vision_config
    found = [model_args[key] for key in ("embed_dim", "depth", "num_heads", "patch_size")]
    keys = ("hidden_size", "num_hidden_layers", "num_attention_heads", "patch_size")
    assert found == [getattr(theirs, key) for key in keys]


def test_a_folder_named_like_an_owner_hides_no_catalog_model(tmp_path, monkeypatch):
    expected = resolve_model("facebook/dinov2-small")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "facebook").mkdir()
    assert resolve_model("facebook/dinov2-small") == expected


@pytest.mark.slow
@pytest.mark.parametrize("kind", FAMILIES)
def test_fit_export_and_predict(kind, clothes, tmp_path):
    save(kind, tmp_path / "theirs")
    fit(clothes, tmp_path / "run", init=tmp_path / "theirs", time=0)
    export(tmp_path / "run", tmp_path / "model.onnx")
    (eager,) = trunkhub_serve.load_predictor(tmp_path / "run")(picture())
    (exported,) = trunkhub_serve.load_predictor(tmp_path / "model.onnx")(picture())
    assert exported.label == eager.label
    assert exported.score == pytest.approx(eager.score, abs=1e-3)
