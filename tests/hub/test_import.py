import argparse
import enum
import hashlib
import json
import re
import sys
import types
from collections import OrderedDict, defaultdict
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
import yaml
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from safetensors.torch import save_file
from torch import nn

import trunkhub
from tests.hub.helpers import assert_refused
from trunkhub import InputError
from trunkhub.models.checkpoint_files import open_checkpoint

ARGS = {"channels": [8, 8, 16, 16], "layers": [1, 1, 1, 1]}
FORMATS = pytest.mark.parametrize("zipped", [True, False], ids=["zip", "old"])


def network(seed, name="resnet18", **options):
    """Return a network whose every tensor, running statistics too, depends on the seed."""
    torch.manual_seed(seed)
    model = timm.create_model(name, **{"num_classes": 0, **ARGS, **options})
    for tensor in model.state_dict().values():
        if tensor.is_floating_point():
            tensor.uniform_(0.1, 0.2)
    return model


RIGHT = network(0).state_dict()
OTHER = network(1).state_dict()
PROJECTOR = {"0.weight": torch.ones(4, 16), "1.running_mean": torch.ones(4)}
LINEAR = {"weight": torch.rand(5, 16), "bias": torch.rand(5)}


def at(prefix, state):
    return OrderedDict((prefix + key, value) for key, value in state.items())


def twins(first, second):
    return at(first, RIGHT) | at(f"{first}fc.", PROJECTOR) | at(second, OTHER)


LAYOUTS = {
    "bare": RIGHT,
    "barlow, vicreg": {"model": at("module.backbone.", RIGHT) | at("module.projector.", PROJECTOR)},
    "swav": at("module.", RIGHT) | at("module.projection_head.", PROJECTOR),
    "dino": {"student": at("module.backbone.", OTHER), "teacher": at("backbone.", RIGHT)},
    "dino, ddp": {
        "student": at("module.backbone.", OTHER),
        "teacher": at("module.backbone.", RIGHT),
    },
    "mocov3": {"state_dict": twins("module.base_encoder.", "module.momentum_encoder.")},
    "simclr": {"state_dict": RIGHT | at("fc.", LINEAR)},
    "supcon": {"model": at("module.encoder.", RIGHT) | at("module.head.", PROJECTOR)},
    "supcon, cifar": {k.replace("downsample", "shortcut"): v for k, v in RIGHT.items()},
    "paco": {"state_dict": twins("module.encoder_q.", "module.encoder_k.")},
    "compiled": at("module._orig_mod.", RIGHT),
    "compiled in parts": {k.replace("layer1.", "layer1._orig_mod."): v for k, v in RIGHT.items()},
    "sequential": at("backbone.", nn.Sequential(*list(network(0).children())[:-1]).state_dict()),
    "equal copies": {"model": RIGHT, "ema": network(0).state_dict()},
    "no counters": {key: value for key, value in RIGHT.items() if "num_batches" not in key},
    "in a list": [3, RIGHT],
    "parameters": {k: nn.Parameter(v, requires_grad=False) for k, v in RIGHT.items()},
    "whole module": {"model": nn.DataParallel(network(0))},
}


@pytest.fixture
def convert(tmp_path):
    def run(checkpoint, zipped=True, **options):
        torch.save(checkpoint, tmp_path / "in.pth", _use_new_zipfile_serialization=zipped)
        options = {"arch": "resnet18", "model_args": ARGS, **options}
        folder = trunkhub.import_checkpoint(tmp_path / "in.pth", tmp_path / "out", **options)
        return timm.create_model(f"local-dir:{folder}", pretrained=True)

    return run


def assert_holds(model, state):
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)


@FORMATS
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_backbone_is_found(convert, layout, zipped):
    assert_holds(convert(LAYOUTS[layout], zipped), RIGHT)


def test_two_different_copies_need_a_choice(convert):
    checkpoint = {"state_dict": at("online.net.", OTHER) | at("target.net.", RIGHT)}
    with pytest.raises(InputError, match=r"`prefix`: 'state_dict.online.net.', 'state_dict.target"):
        convert(checkpoint)
    with pytest.raises(InputError, match="choose from"):
        convert(checkpoint, prefix="get.net")
    assert_holds(convert(checkpoint, prefix="target.net"), RIGHT)


def test_a_prefix_overrules_the_method(convert):
    assert_holds(convert(LAYOUTS["dino"], method="dino", prefix="student.module.backbone."), OTHER)


def test_a_missing_tensor_is_named_even_if_another_copy_is_whole(convert, tmp_path):
    state = dict(LAYOUTS["mocov3"]["state_dict"])
    del state["module.base_encoder.layer3.0.bn2.running_var"]
    with pytest.raises(
        InputError, match=r"lacks module\.base_encoder\.layer3\.0\.bn2\.running_var"
    ):
        convert(state)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("checkpoint", "words"),
    [
        (network(0, layers=[1, 2, 1, 1]).state_dict(), r"also holds layer2\.1\."),
        (network(0, channels=[8, 8, 16, 32]).state_dict(), r"layer4\.0\.conv1\.weight .* shape"),
        (RIGHT | {"bn1.bias": RIGHT["bn1.bias"] * torch.nan}, r"bn1\.bias .* NaN"),
        (PROJECTOR, "found no resnet18"),
        ({"epoch": 3}, "holds no tensors"),
    ],
    ids=["deeper", "wider", "diverged", "another network", "nothing"],
)
def test_a_checkpoint_that_does_not_fit(convert, checkpoint, words):
    with pytest.raises(InputError, match=words):
        convert(checkpoint)


class Touch:
    """Creates a file when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@FORMATS
@pytest.mark.parametrize("protocol", [2, 5])
def test_none_of_the_pickles_code_runs(tmp_path, monkeypatch, zipped, protocol):
    absent = types.ModuleType("absent")
    absent.Settings = type("Settings", (dict,), {"__module__": "absent"})
    absent.Steps = type("Steps", (list,), {"__module__": "absent"})
    absent.Mode = enum.Enum("Mode", "A", module="absent")
    checkpoint = {
        "state_dict": absent.Settings(at("model.", RIGHT)),
        "args": argparse.Namespace(
            lr=np.float32(0.1), data=Path("images"), steps=absent.Steps([1])
        ),
        "rng": np.random.default_rng(0),
        "best": {absent.Mode.A: np.float64(3), (1, 2): np.arange(3), "seen": {1, 2}},
        "optimizer": defaultdict(dict, {0: {"momentum": torch.ones(2)}}),
        "callback": Touch(tmp_path / "ran"),
    }
    checkpoint["itself"] = checkpoint
    path = tmp_path / "last.ckpt"
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "absent", absent)
        torch.save(
            checkpoint, path, pickle_protocol=protocol, _use_new_zipfile_serialization=zipped
        )
        torch.load(path, weights_only=False)
        (tmp_path / "ran").unlink()  # so an ordinary load does run it
    folder = trunkhub.import_checkpoint(path, tmp_path / "out", arch="resnet18", model_args=ARGS)
    assert not (tmp_path / "ran").exists()
    assert_holds(trunkhub.create_model(folder, True), RIGHT)


@FORMATS
def test_tensors_are_read_as_torch_reads_them(tmp_path, zipped):
    base = torch.arange(120.0).reshape(2, 3, 4, 5)
    tagged = base.clone()
    tagged.note = "an attribute"
    state = {str(dtype): base.to(dtype) for dtype in (torch.half, torch.bfloat16, torch.int8)}
    state |= {"view": base[1, :, ::2].mT, "scalar": base[1, 1, 1, 1], "tagged": tagged}
    state["channels last"] = base.contiguous(memory_format=torch.channels_last)
    torch.save(state, tmp_path / "w", _use_new_zipfile_serialization=zipped)
    with open_checkpoint(tmp_path / "w") as saved:
        found = {key: tensor.read() for key, tensor in saved.items()}
    torch.testing.assert_close(found, state, rtol=0, atol=0)


@FORMATS
@example(place=0.9765625, byte=1)  # an offset in the zip directory
@given(place=st.floats(0, 0.999), byte=st.none() | st.integers(0, 255))
@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_damage_is_an_input_error(tmp_path, zipped, place, byte):
    torch.save({"a": LINEAR}, tmp_path / "w", _use_new_zipfile_serialization=zipped)
    content = (tmp_path / "w").read_bytes()
    cut = int(place * len(content))
    rest = b"" if byte is None else bytes([byte]) + content[cut + 1 :]
    (tmp_path / "w").write_bytes(content[:cut] + rest)
    try:
        with open_checkpoint(tmp_path / "w") as saved:
            for tensor in saved.values():
                tensor.read()
    except InputError:
        return
    assert byte is not None, "a file that was cut short was accepted"


def test_simclr_takes_plain_pixels_and_may_keep_its_head(convert):
    model = convert(LAYOUTS["simclr"], method="SimCLR", head=True)
    assert_holds(model, RIGHT | at("fc.", LINEAR))
    config = timm.data.resolve_model_data_config(model)
    assert list(config["mean"]) == [0] * 3
    assert list(config["std"]) == [1] * 3
    assert config["crop_pct"] == 0.875


def test_a_transformer_in_half_precision_safetensors(cli, tmp_path):
    state = timm.create_model("test_vit", num_classes=0, img_size=32, depth=2).half().state_dict()
    save_file(at("backbone.", state), tmp_path / "vit.safetensors")
    options = ["--arch", "test_vit", "--model-args", '{"depth": 2}', "--image-size", 32]
    outcome = cli("import", tmp_path / "vit.safetensors", "--out", tmp_path / "out", *options)
    assert outcome.code == 0
    assert outcome.out == f"{tmp_path / 'out'}\n"
    model = trunkhub.create_model(tmp_path / "out", True)
    assert_holds(model, {key: value.float() for key, value in state.items()})
    assert list(model.pretrained_cfg["mean"]) == [0.485, 0.456, 0.406]  # not the stock weights' 0.5


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ([], "--arch is missing"),
        (["--arch", "resnet180"], "did you mean"),
        (["--arch", "test_resnet", "--method", "dyno"], "did you mean 'dino'"),
        (["--arch", "test_resnet", "--model-args", "depth=2"], "JSON"),
        (["--arch", "test_resnet", "--model-args", '{"pretrained": true}'], "caller's"),
        (["--arch", "test_vit", "--model-args", '{"patch_size": 0}'], "do not fit"),
        (["--arch", "test_resnet", "--std", 58, 57, 57], "from 0 to 1"),
        (["--arch", "test_resnet"], "neither a PyTorch nor a safetensors"),
    ],
)
def test_wrong_options(cli, tmp_path, options, words):
    (tmp_path / "page.pth").write_text("<html>Sign in</html>")
    assert_refused(cli("import", tmp_path / "page.pth", "--out", tmp_path / "out", *options), words)


def test_names_that_only_look_like_home_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.save(RIGHT, tmp_path / "~last.pth")
    trunkhub.import_checkpoint("~last.pth", "~draft", arch="resnet18", model_args=ARGS)
    assert_holds(trunkhub.create_model(tmp_path / "~draft", True), RIGHT)


def test_nothing_is_overwritten(cli, model_folder, tmp_path):
    weights = model_folder / "model.safetensors"
    assert_refused(cli("import", weights, "--arch", "resnet18", "--out", model_folder), "exists")
    assert_refused(cli("import", tmp_path / "no.pth", "--out", tmp_path / "out"), "does not exist")


def test_a_download_in_a_teams_catalog(hub, cli, tmp_path, monkeypatch):
    state = network(0, "test_resnet").state_dict()
    torch.save(state, tmp_path / "w")
    content = (tmp_path / "w").read_bytes()
    url = f"{hub.url}/downloads/w.pth"
    download = {"url": url, "method": "simclr", "sha256": hashlib.sha256(content).hexdigest()}
    models = [
        {"name": "test_resnet.direct", "data": "ImageNet-1K", "checkpoint": download},
        {"name": "test_resnet.manual", "checkpoint": download | {"manual": "sign in"}},
    ]
    (tmp_path / "team.yaml").write_text(yaml.safe_dump({"format": 1, "models": models}))
    monkeypatch.setenv("TRUNKHUB_CATALOG", str(tmp_path / "team.yaml"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    command = ["import", "test_resnet.direct", "--model-args", json.dumps(ARGS), "--out"]

    assert_refused(cli("import", "test_resnet.manual", "--out", tmp_path / "out"), "sign in", url)
    for answer, words in [
        ((404, b""), "Not Found"),
        ((200, b"<html>", {"Content-Type": "text/html"}), "web page"),
        ((200, content[:99], {"Content-Length": len(content)}), "closed early"),
        ((200, content[:-1]), "sha256"),
    ]:
        hub.inject("downloads", lambda _, answer=answer: answer)
        assert_refused(cli(*command, tmp_path / "out"), words, code=1)
    hub.downloads["w.pth"] = content
    assert cli(*command, tmp_path / "out").code == 0
    card = (tmp_path / "out" / "README.md").read_text()
    assert "- ILSVRC/imagenet-1k" in card
    assert "non-commercial research" in card
    hub.downloads.clear()
    assert cli(*command, tmp_path / "again").code == 0
    model = trunkhub.create_model(tmp_path / "again", True)
    assert_holds(model, state)
    assert list(model.pretrained_cfg["std"]) == [1, 1, 1]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_a_real_lightning_checkpoint_of_torchvisions_resnet50(tmp_path):
    import pytorch_lightning as lightning

    class Learner(lightning.LightningModule):
        def __init__(self, options):
            super().__init__()
            self.save_hyperparameters()
            self.backbone = nn.Sequential(*list(torchvision.models.resnet50().children())[:-1])

        def training_step(self, batch):
            return self.backbone(batch).square().mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 1e-4, momentum=0.9)

    learner = Learner(argparse.Namespace(rate=np.float64(0.1)))
    images = torch.randn(4, 3, 64, 64)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    trainer = lightning.Trainer(max_steps=1, accelerator="cpu", **quiet)
    trainer.fit(learner, torch.utils.data.DataLoader(images, 4))
    trainer.save_checkpoint(tmp_path / "last.ckpt")
    folder = trunkhub.import_checkpoint(tmp_path / "last.ckpt", tmp_path / "out", arch="resnet50")
    with torch.no_grad():
        expected = learner.backbone.eval()(images).flatten(1)
        torch.testing.assert_close(trunkhub.create_model(folder, True).eval()(images), expected)


@pytest.mark.parametrize("size", [28, (42, 70)])
def test_dinov2_in_its_authors_layout_is_converted_as_timm_does(size, tmp_path):
    arch = "vit_small_patch14_reg4_dinov2"
    small = {"depth": 4, "embed_dim": 12, "num_heads": 2}
    state = dict(timm.create_model(arch, img_size=28, **small).state_dict())
    state |= {"register_tokens": state.pop("reg_token"), "mask_token": torch.zeros(1, 12)}
    state["pos_embed"] = torch.cat([torch.rand(1, 1, 12), state["pos_embed"]], 1)
    chunks = {
        re.sub(r"blocks\.(\d)", lambda block: f"blocks.{int(block[1]) // 2}.{block[1]}", key): value
        for key, value in state.items()
    }
    torch.save({"teacher": {f"backbone.{k}": v for k, v in chunks.items()}}, tmp_path / "a.pth")
    folder = trunkhub.import_checkpoint(
        tmp_path / "a.pth", tmp_path / "out", arch=arch, model_args=small, image_size=size
    )
    wanted = timm.models.vision_transformer.checkpoint_filter_fn(
        state, timm.create_model(arch, img_size=size, **small)
    )
    found = timm.create_model(f"local-dir:{folder}", pretrained=True).state_dict()
    torch.testing.assert_close(dict(found), wanted)


def test_a_tag_keeps_its_preprocessing(tmp_path):
    torch.save(RIGHT, tmp_path / "a.pth")
    arch = "resnet18.a3_in1k"
    folder = trunkhub.import_checkpoint(
        tmp_path / "a.pth", tmp_path / "out", arch=arch, model_args=ARGS
    )
    models = (timm.create_model(f"local-dir:{folder}"), timm.create_model(arch))
    found, wanted = map(timm.data.resolve_model_data_config, models)
    assert json.dumps(found) == json.dumps(wanted)
