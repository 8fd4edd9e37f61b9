import json
import pickle
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

import trunkhub
from tests.hub.helpers import assert_refused, edit_config, edit_weights, files_of, nudge
from trunkhub import InputError
from trunkhub.formats.model_folder import Provenance, stored_weights_hash, weights_hash, write_model
from trunkhub.models.config import architecture_of, timm_config
from trunkhub.models.features import preprocessing_of
from trunkhub.models.resolver import resolve_model

ADAPTATIONS = [
    {},
    {"num_classes": 0},
    {"num_classes": 9},
    {"features_only": True},
    {"features_only": True, "out_indices": (1, 3)},
    {"in_chans": 1, "num_classes": 0},
]


def seeded(create, *arguments, **options):
    torch.manual_seed(1)
    return create(*arguments, **options)


def assert_same(first, second):
    assert type(first) is type(second)
    assert first.training == second.training
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("pretrained", [False, True])
@pytest.mark.parametrize("options", ADAPTATIONS)
def test_arguments_mean_what_they_do_in_timm(model_folder, pretrained, options):
    ours = seeded(trunkhub.create_model, model_folder, pretrained, **options)
    assert_same(ours, seeded(timm.create_model, f"local-dir:{model_folder}", pretrained, **options))
    assert_same(
        pickle.loads(pickle.dumps(ours)), ours
    )  # the strictness check leaves no hook behind


@pytest.mark.parametrize("name", ["a#b", "what?", "two words", "12:30", "a@b", "[x]", "%20é", "~x"])
def test_odd_characters_in_paths(model_folder, tmp_path, monkeypatch, name):
    shutil.copytree(model_folder, tmp_path / name / "model")
    monkeypatch.chdir(tmp_path)
    expected = trunkhub.create_model(model_folder, True)
    for model in (f"local-dir:{tmp_path / name}/model", f"local-dir:{name}", name):
        assert_same(trunkhub.create_model(model, True), expected)
    assert trunkhub.write_card(name).samefile(tmp_path / name / "model" / "README.md")


@pytest.mark.parametrize("options", ADAPTATIONS)
@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda state: {f"backbone.{key}": value for key, value in state.items()}, "bn1"),
        (lambda state: {k: v for k, v in state.items() if k != "layer2.0.bn1.bias"}, "layer2.0"),
        (lambda state: state | {"layer1.1.conv1.weight": torch.zeros(1)}, "layer1.1"),
    ],
    ids=["prefixed", "missing", "deeper"],
)
def test_a_backbone_loads_whole_or_not_at_all(model_folder, options, change, named):
    edit_weights(model_folder, change)
    with pytest.raises(InputError, match=named):
        trunkhub.create_model(model_folder, True, **options)


def test_a_file_laid_over_a_timm_name_is_checked_too(tmp_path):
    save_file({"module.conv1.weight": torch.zeros(1)}, tmp_path / "w.safetensors")
    options = {
        "num_classes": 0,
        "pretrained_cfg_overlay": {"file": str(tmp_path / "w.safetensors")},
    }
    timm.create_model("test_resnet", True, **options)  # which leaves it random
    with pytest.raises(InputError, match="would stay random"):
        trunkhub.create_model("test_resnet", True, **options)


def test_keys_that_timm_renames_are_not_missing(tmp_path):
    state = timm.create_model("test_convnext").state_dict()
    theirs = {re.sub(r"^stem", "downsample_layers.0", key): t for key, t in state.items()}
    theirs = {
        key.replace("head.norm", "norm"): t for key, t in theirs.items() if "head.fc" not in key
    }

    def load():
        file = tmp_path / "w.safetensors"
        save_file(theirs, file)
        overlay = {"file": str(file)}
        return trunkhub.create_model(
            "test_convnext", True, num_classes=0, pretrained_cfg_overlay=overlay
        )

    theirs = {re.sub(r"stages\.(\d)\.blocks", r"stages.\1", key): t for key, t in theirs.items()}
    theirs = {
        re.sub(r"stages\.(\d)\.downsample", r"downsample_layers.\1", key): t
        for key, t in theirs.items()
    }
    assert torch.equal(load().stem[0].weight, state["stem.0.weight"])
    del theirs["downsample_layers.0.0.bias"]
    with pytest.raises(InputError, match=r"lack stem\.0\.bias,"):
        load()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("swin_tiny_patch4_window7_224", {}),  # with buffers that no file holds
        ("test_vit", {}),
        ("test_nfnet", {"num_classes": 0}),
        ("test_vit", {"num_classes": 0, "global_pool": "avg"}),
        ("test_vit", {"features_only": True, "img_size": 64}),
        ("test_efficientnet", {"features_only": True}),
        ("test_convnext", {"features_only": True}),
        ("test_convnext", {"num_classes": 2}),
    ],
)
def test_other_families_adapt_as_in_timm(tmp_path, name, options):
    model = timm.create_model(name, num_classes=3)
    config = timm_config(
        model,
        architecture=name,
        model_args={"num_classes": 3},
        preprocessing=preprocessing_of(model),
        label_names="abc",
    )
    assert not {"tag", "license", "hf_hub_id", "url"} & config["pretrained_cfg"].keys()
    provenance = Provenance(name=name, weights_hash=weights_hash(model.state_dict()))
    write_model(tmp_path / "m", model.state_dict(), config, provenance)
    assert architecture_of(resolve_model(tmp_path / "m")) == (name, {})
    assert_same(
        seeded(trunkhub.create_model, tmp_path / "m", True, **options),
        seeded(timm.create_model, f"local-dir:{tmp_path / 'm'}", True, **options),
    )


def test_threads_load_without_disturbing_each_other(model_folder, tmp_path):
    broken = shutil.copytree(model_folder, tmp_path / "broken")
    edit_weights(broken, lambda state: {k: v for k, v in state.items() if k != "bn1.bias"})
    with ThreadPoolExecutor(4) as pool:
        loads = [
            pool.submit(trunkhub.create_model, folder, True, num_classes=0)
            for folder in (model_folder, broken) * 6
        ]
    assert [type(load.exception()) for load in loads] == [type(None), InputError] * 6


def test_no_random_number_is_sampled_for_stored_weights(model_folder):
    before = torch.get_rng_state()
    trunkhub.create_model(model_folder, True, num_classes=0)
    assert torch.equal(torch.get_rng_state(), before)


def test_changed_or_damaged_weights_are_refused(model_folder):
    edit_weights(model_folder, nudge, record=False)
    with pytest.raises(InputError, match="not the recorded"):
        trunkhub.create_model(model_folder, True)
    weights = model_folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-9])
    with pytest.raises(InputError, match="cannot read the weights"):
        trunkhub.create_model(model_folder, True)
    weights.rename(model_folder / "other.safetensors")  # which timm would take instead
    with pytest.raises(InputError, match="has lost"):
        trunkhub.create_model(model_folder, True)


def test_the_hash_of_a_file_is_that_of_its_tensors(tmp_path):
    dtypes = (torch.float64, torch.half, torch.bfloat16, torch.int64, torch.uint8, torch.bool)
    state = {str(dtype): torch.arange(6).reshape(2, 3).to(dtype) for dtype in dtypes}
    state |= {"scalar": torch.tensor(3.0), "empty": torch.zeros(0, 2)}
    save_file(state, tmp_path / "w")
    assert stored_weights_hash(tmp_path / "w") == weights_hash(state)


def test_the_transform_is_timms(model_folder, photo):
    model = trunkhub.create_model(model_folder)
    expected = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    for transform in (trunkhub.create_transform(model), trunkhub.create_transform(model_folder)):
        transform = pickle.loads(pickle.dumps(transform))
        torch.testing.assert_close(transform(photo), expected(Image.open(photo)))


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("resnet18_smal", "did you mean 'resnet18_small'"),
        ("resnet50.supdcl2048", "did you mean 'resnet50.supdcl2048_in1k'"),
        ("no/such/folder", "does not exist"),
        ("hf-hub:name", "owner/name"),
        (" ", "empty"),
    ],
)
def test_wrong_names(cli, model, words):
    assert_refused(cli("info", model), words)


def test_from_the_hub_then_offline(hub, client, model_folder):
    repo = hub.add("acme/clothes", files_of(model_folder))
    repo.refs["v1"] = repo.refs["main"]
    code = f"""
        import torch, trunkhub
        expected = trunkhub.create_model({str(model_folder)!r}, True, num_classes=0).state_dict()
        for name in ("hf-hub:acme/clothes", "hf-hub:acme/clothes@v1"):
            model = trunkhub.create_model(name, True, num_classes=0)
            torch.testing.assert_close(model.state_dict(), expected, rtol=0, atol=0)
            print(model.pretrained_cfg["hf_hub_id"], "file" in model.pretrained_cfg)
    """
    assert "is not cached" in client(code=code, HF_HUB_OFFLINE=1).err
    assert client(code=code).out == f"acme/clothes@{repo.refs['main']} False\n" * 2
    hub.requests.clear()
    assert client(code=code, HF_HUB_OFFLINE=1).code == 0
    assert hub.requests == []


def test_a_download_with_one_wrong_byte_is_refused(hub, client, model_folder):
    files = files_of(model_folder)
    files["model.safetensors"] = files["model.safetensors"][:-1] + b"\x01"
    hub.add("acme/clothes", files)
    outcome = client(code="import trunkhub; trunkhub.create_model('hf-hub:acme/clothes', True)")
    assert "InputError: the weights of hf-hub:acme/clothes have the hash" in outcome.err


def test_a_repository_that_trunkhub_did_not_make(hub, client, model_folder):
    torch.save(trunkhub.create_model(model_folder, True).state_dict(), model_folder / "w")
    edit_config(model_folder, trunkhub=None)
    files = files_of(model_folder)
    hub.add("acme/old", {"config.json": files["config.json"], "pytorch_model.bin": files["w"]})
    code = "import trunkhub; print(trunkhub.create_model('hf-hub:acme/old', True).fc.bias.tolist())"
    for offline in (0, 1):
        outcome = client(code=code, HF_HUB_OFFLINE=offline)
        assert outcome.code == 0, outcome.err
        assert json.loads(outcome.out) == torch.load(model_folder / "w")["fc.bias"].tolist()


@pytest.mark.parametrize(
    ("name", "words"),
    [("acme/none", "does not exist"), ("acme/empty", "config.json"), ("acme/empty@v9", "revision")],
)
def test_what_is_not_on_the_hub(hub, client, name, words):
    hub.add("acme/empty", {})
    assert_refused(client("info", f"hf-hub:{name}"), words)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"architecture": "local-dir:/somewhere"}, "architecture"),
        ({"architecture": "not_installed"}, "import the package"),
        ({"model_args": {"checkpoint_path": "other.pth"}}, "checkpoint_path"),
        ({"model_args": {"pretrained_cfg_overlay": {"file": "x"}}}, "pretrained_cfg_overlay"),
        ({"model_args": {"device": "meta"}}, "device"),
        ({"model_args": {"nonsense": 1}}, "nonsense"),
        ({"model_args": [1]}, "model_args"),
        ({"num_classes": "4"}, "num_classes"),
        ({"pretrained_cfg": {"unheard_of": 1}}, "unheard_of"),
        ({"pretrained_cfg": {"custom_load": True}}, "custom_load"),
        ({"pretrained_cfg": None}, "pretrained_cfg"),
        ({"trunkhub": {"format": 99}}, "upgrade trunkhub"),
        ({"trunkhub": {"format": 1}}, "damaged"),
    ],
)
def test_a_config_is_not_trusted(model_folder, changes, words):
    edit_config(model_folder, **changes)
    with pytest.raises(InputError, match=words):
        trunkhub.create_model(model_folder, True)


def test_a_config_cannot_redirect_the_weights_or_excuse_a_layer(model_folder, tmp_path):
    expected = trunkhub.create_model(model_folder, True)
    save_file(nudge(expected.state_dict()), tmp_path / "other.safetensors")
    stored = json.loads((model_folder / "config.json").read_text())["pretrained_cfg"]
    stored |= {"file": str(tmp_path / "other.safetensors"), "classifier": ["fc", "conv1"]}
    edit_config(model_folder, pretrained_cfg=stored)
    assert_same(trunkhub.create_model(model_folder, True), expected)
    headless = trunkhub.create_model(model_folder, True, num_classes=0)
    assert torch.equal(headless.conv1.weight, expected.conv1.weight)
    with pytest.raises(InputError, match=r"conv1\.weight"):
        trunkhub.create_model(model_folder, True, num_classes=9)
