"""Models in transformers' format, against transformers itself."""

import json
import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
import transformers as hf
from PIL import Image

import trunkhub
import trunkhub_eval
from tests.hub.helpers import assert_refused, files_of
from trunkhub import InputError
from trunkhub_export import embed, export, load_extractor
from trunkhub_export.running.classes import match_head
from trunkhub_train import train

VIT = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 7}
CROP = {"size": {"shortest_edge": 33}, "crop_size": {"height": 28, "width": 28}}
CROP |= {"image_mean": [0.4, 0.5, 0.3], "image_std": [0.2, 0.3, 0.25]}
LABELS = {"id2label": dict(enumerate(["bag", "dress", "sneaker", "trouser"]))}
SMALL = {
    "dinov2": (hf.Dinov2Model, VIT | {"image_size": 49}),
    "swiglu": (hf.Dinov2Model, VIT | {"image_size": 49, "use_swiglu_ffn": True}),
    "registers": (hf.Dinov2WithRegistersModel, VIT | {"image_size": 49, "num_register_tokens": 3}),
    "vit": (
        hf.ViTForImageClassification,
        VIT | LABELS | {"image_size": 28, "intermediate_size": 50},
    ),
    "bare vit": (hf.ViTModel, VIT | {"image_size": 28, "intermediate_size": 48, "qkv_bias": False}),
    "bottleneck": (
        hf.ResNetForImageClassification,
        LABELS | {"depths": [1, 2, 1, 1], "hidden_sizes": [32, 32, 64, 64]},
    ),
    "basic": (
        hf.ResNetModel,
        {"depths": [1, 1, 2, 1], "hidden_sizes": [8, 8, 16, 16], "layer_type": "basic"},
    ),
}


def save(kind, folder, **options):
    """Save a model in which no tensor keeps a constant initial value, and its processor."""
    torch.manual_seed(0)
    network, settings = SMALL[kind]
    model = network(network.config_class(**settings)).eval()
    for tensor in model.state_dict().values():
        if tensor.is_floating_point():
            tensor.add_(0.1 * torch.randn_like(tensor))
    model.save_pretrained(folder, **options)
    if "ResNet" in network.__name__:
        processor = hf.ConvNextImageProcessor(size={"shortest_edge": 32}, crop_pct=0.8)
    elif "ViT" in network.__name__:
        processor = hf.ViTImageProcessor(size={"height": 28, "width": 28})
    else:
        processor = hf.BitImageProcessor(**CROP)
    processor.save_pretrained(folder)
    return model, processor


@torch.no_grad()
def their_features(model, pixels):
    options = {"interpolate_pos_encoding": True} if model.config.model_type == "vit" else {}
    output = model.base_model(torch.as_tensor(pixels), **options)
    is_resnet = model.config.model_type == "resnet"
    return (
        output.pooler_output.flatten(1) if is_resnet else output.last_hidden_state[:, 0]
    ).numpy()


@pytest.fixture
def picture():
    """Smooth and oblong, with sides at which timm's and transformers' crops round alike."""
    noise = np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8)
    return Image.fromarray(noise).resize((450, 300), Image.Resampling.BICUBIC)


@pytest.mark.parametrize("kind", SMALL)
@pytest.mark.parametrize("size", [None, 42])
def test_features_and_logits_are_transformers(kind, size, tmp_path):
    model, _ = save(kind, tmp_path)
    extractor = load_extractor(tmp_path, image_size=size)
    pixels = torch.randn(3, *extractor.preprocessing.input_size)
    assert size in (None, pixels.shape[-1])
    features = extractor.run(pixels.numpy())
    assert features == pytest.approx(their_features(model, pixels), rel=1e-3, abs=1e-3)
    assert (extractor.head is not None) == hasattr(model, "classifier")
    if extractor.head and size is None:
        assert extractor.head.classes == tuple(LABELS["id2label"].values())
        assert extractor.head(features) == pytest.approx(
            model(pixels).logits.detach().numpy(), rel=1e-3, abs=1e-3
        )
    assert not (tmp_path / "results").exists()


@pytest.mark.parametrize("kind", ["dinov2", "vit", "basic"])
def test_preprocessing_is_the_processors(kind, picture, tmp_path):
    _, processor = save(kind, tmp_path)
    expected = processor(picture, return_tensors="pt").pixel_values[0]
    assert (trunkhub.create_transform(tmp_path)(picture) - expected).abs().max() < 0.05


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["facebook/dinov2-small", "google/vit-base-patch16-224", "microsoft/resnet-50"]
)
def test_the_real_models(name, picture):
    extractor = load_extractor(name)
    auto = hf.AutoModelForImageClassification if extractor.head else hf.AutoModel
    model = auto.from_pretrained(name).eval()
    pixels = hf.AutoImageProcessor.from_pretrained(name)(picture, return_tensors="pt").pixel_values
    assert np.abs(extractor.preprocessing([picture]) - pixels.numpy()).max() < 0.05
    found = extractor.run(pixels.numpy())
    expected = their_features(model, pixels)
    assert np.linalg.norm(found - expected) < 2e-3 * np.linalg.norm(expected)
    if extractor.head:
        assert extractor.head(found).argmax() == model(pixels).logits.argmax()
        assert match_head(extractor.head, ["n01443537"]).outputs.tolist() == [1]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["resnet18.a1_in1k", "resnet50.a1_in1k"])
def test_timms_models_load_by_their_repository_at_the_pinned_commit(name):
    ours = trunkhub.create_model(f"timm/{name}", pretrained=True)
    torch.testing.assert_close(ours.state_dict(), timm.create_model(name, True).state_dict())
    assert f"hf-hub:{ours.pretrained_cfg['hf_hub_id']}" == trunkhub.list_catalog(name)[0]["weights"]


def test_every_command_takes_one_and_plain_timm_loads_what_is_trained(cli, clothes, tmp_path):
    folder = tmp_path / "theirs"
    save("dinov2", folder)
    before = files_of(folder)
    for words in (["info"], ["card"], ["export", "--out", tmp_path / "m.pt"], ["push"]):
        rest = ["acme/m", "--dry-run"] if words == ["push"] else words[1:]
        assert cli(words[0], folder, *rest).code == 0
    assert trunkhub_eval.knn(folder, clothes).model == "theirs"
    changes = {"init": folder, "image_size": 40, "epochs": 1}
    trained = train("cdl-finetune", changes, data=clothes, out=tmp_path / "run")
    model = timm.create_model(f"local-dir:{trained}", pretrained=True)
    assert model(torch.zeros(1, *model.pretrained_cfg["input_size"])).shape == (1, 4)
    assert model.pretrained_cfg["input_size"][-1] == 42
    assert str(tmp_path) not in (trained / "recipe.yaml").read_text()
    assert files_of(folder) == before


def test_from_the_hub_by_a_bare_name_without_transformers_or_its_code(hub, client, tmp_path):
    folder = tmp_path / "theirs"
    save("vit", folder, max_shard_size="20KB")
    config = json.loads((folder / "config.json").read_text()) | {"auto_map": {"AutoModel": "m.M"}}
    files = files_of(folder) | {"config.json": json.dumps(config).encode(), "m.py": b"exit(3)"}
    assert "model.safetensors.index.json" in files
    hub.add("acme/vit", files)
    code = """
        import sys, trunkhub
        from pytest import MonkeyPatch
        with MonkeyPatch.context() as patch:  # later tests share this process
            patch.setitem(sys.modules, "transformers", None)
            print(trunkhub.create_model("acme/vit", True).head.bias.sum().item())
    """
    expected = trunkhub.create_model(folder, True).head.bias.sum().item()
    for offline in (0, 1):
        outcome = client(code=code, HF_HUB_OFFLINE=offline)
        assert outcome.out == f"{expected}\n", outcome.err
    assert_refused(client("info", "acme/none"), "acme/none does not exist here")


def test_a_gated_repository_asks_to_accept_its_terms(hub, client):
    hub.inject("/resolve/", lambda _: (403, {}, {"X-Error-Code": "GatedRepo"}), times=3)
    assert_refused(client("info", "hf-hub:acme/gated"), "is gated; accept its terms")


def test_a_wrong_path_below_a_folder_is_not_sent_to_the_hub(hub, tmp_path):
    (tmp_path / "runs").mkdir()
    command = [sys.executable, "-m", "trunkhub_cli", "info", "runs/typo"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "runs/typo does not exist; MODEL is" in done.stderr
    assert "hf-hub:runs/typo" in done.stderr


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (
            {"model_type": "swin"},
            "'swin'; the types that load are dinov2, .* such as swin_base_patch4_window7_224",
        ),
        ({"model_type": "beit"}, "such as beit_base_patch16_224"),
        ({"model_type": "deit"}, "such as deit_base_"),
        ({"model_type": "aimv2_vision_model"}, "such as aimv2_large_"),
        ({"model_type": "pvt_v2"}, "such as pvt_v2_"),
        ({"hidden_act": "relu"}, "hidden_act='relu'"),
        ({"hidden_size": None}, "cannot convert the config"),
        ({"num_hidden_layers": 3}, "blocks.2"),
        ({"num_hidden_layers": 1}, "blocks.1"),
    ],
)
def test_what_cannot_be_converted_is_named(change, words, tmp_path):
    save("dinov2", tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | change))
    with pytest.raises(InputError, match=words):
        trunkhub.create_model(tmp_path, True)


def test_changed_weights_are_converted_again(tmp_path):
    model, _ = save("vit", tmp_path)
    before = trunkhub.create_model(tmp_path, True).head.bias
    model.classifier.bias.data += 1
    model.save_pretrained(tmp_path)
    torch.testing.assert_close(trunkhub.create_model(tmp_path, True).head.bias, before + 1)


def test_a_size_is_rounded_with_a_warning_and_gives_results_of_its_own(clothes, tmp_path, caplog):
    folder = tmp_path / "theirs"
    model, _ = save("dinov2", folder)
    own, same, large = (trunkhub_eval.knn(folder, clothes, image_size=n) for n in (None, 28, 44))
    assert "44 px is no multiple of the 7 px patches; using 42" in caplog.text
    assert own.key == same.key != large.key
    assert large.variant == "float32+42px"
    assert large.weights_hash == own.weights_hash
    file = tmp_path / "m.onnx"
    export(folder, file, image_size=42)
    images = trunkhub.open_data(clothes).split("test")
    pixels = load_extractor(file).preprocessing([images.image(i) for i in range(len(images))])
    for name, source in (("a", file), ("b", folder)):
        found = np.load(
            embed(source, clothes, tmp_path / f"{name}.npy", split="test", image_size=42)
        )
        assert found == pytest.approx(their_features(model, pixels), abs=1e-3)
    with pytest.raises(InputError, match="for 42 x 42 px, not 28"):
        trunkhub_eval.knn(file, clothes, image_size=28)


def test_import_resamples_position_embeddings_as_timm_does(tmp_path):
    file = tmp_path / "w.pth"
    torch.save(timm.create_model("test_vit", num_classes=0).state_dict(), file)
    folder = trunkhub.import_checkpoint(file, tmp_path / "m", arch="test_vit", image_size=100)
    overlay = {"file": str(file), "num_classes": 0}
    expected = timm.create_model("test_vit", True, pretrained_cfg_overlay=overlay, img_size=96)
    found = timm.create_model(f"local-dir:{folder}", pretrained=True)
    torch.testing.assert_close(found.state_dict(), expected.state_dict())
