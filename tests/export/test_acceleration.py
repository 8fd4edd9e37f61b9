"""Other precisions and runtimes: against timm, in the cache, and when they are chosen unasked."""

import errno
import gc
import json
import subprocess
import sys

import numpy as np
import onnx
import pyarrow.parquet as pq
import pytest
import timm
import torch

import trunkhub
from tests.export.reference import assert_close, in_timm
from trunkhub import InputError
from trunkhub.core.cache import cache_folder
from trunkhub_export import accelerate, acceleration, embed, export, load_extractor
from trunkhub_export.embedding import parts
from trunkhub_export.running.backends import eager, openvino_runtime
from trunkhub_export.running.cache import Features, count_missing, extract, remember
from trunkhub_export.running.similarity import cosines
from trunkhub_export.running.streamlining import streamlined
from trunkhub_export.writing import onnx_graph, traced


@pytest.fixture
def images(clothes):
    return trunkhub.open_data(clothes).split("test")


@pytest.fixture
def openvino():
    try:
        openvino_runtime.openvino_core()
    except InputError:
        pytest.skip("needs OpenVINO")


@pytest.fixture
def openvino_bf16():
    if not openvino_runtime.has_bf16():
        pytest.skip("needs OpenVINO and a CPU with bfloat16")


@pytest.fixture
def without_openvino(monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino", None)
    monkeypatch.setattr(
        openvino_runtime, "openvino_core", openvino_runtime.openvino_core.__wrapped__
    )


def native_bf16(monkeypatch, present):
    monkeypatch.setattr(eager.EagerBackend, "has_native_bf16", present)


@pytest.mark.parametrize(
    ("arguments", "tokens_in_last_mlp"),
    [
        ({"init_values": 0.5}, 1),
        ({"qkv_bias": False, "reg_tokens": 2}, 1),
        ({"global_pool": "avg"}, 17),
        ({"global_pool": "map"}, 17),
        ({"qk_norm": True}, 17),
    ],
)
def test_a_streamlined_vit_is_the_same_function(arguments, tokens_in_last_mlp):
    shape = {"img_size": 64, "embed_dim": 24, "depth": 2}
    model = timm.create_model("vit_tiny_patch16_224", **shape, **arguments).eval()
    for parameter in model.requires_grad_(False).parameters():
        parameter.normal_(std=0.4)
    batch, seen = torch.randn(3, 3, 64, 64), []
    expected, lean = model(batch), streamlined(model)
    lean.blocks[-1].mlp.register_forward_hook(lambda _, x, __: seen.append(x[0].shape[1]))
    assert_close(lean(batch).numpy(), expected.numpy())
    assert torch.equal(model(batch), expected)
    assert seen == [tokens_in_last_mlp]


def test_bf16_is_near_timm_and_is_cached_apart(models, clothes, images, cli, tmp_path):
    vit, files = models("vit"), [clothes / images.path(row) for row in range(len(images))]
    found = {}
    for name, flags in {"bf16": ["--precision", "bf16"], "float32": []}.items():
        out = tmp_path / f"{name}.parquet"
        assert cli("embed", vit, clothes, "--split", "test", "--out", out, *flags).code == 0
        table = pq.read_table(out)
        assert json.loads(table.schema.metadata[b"trunkhub"])["variant"] == name
        found[name] = np.stack(table["embedding"].to_numpy())
    expected = in_timm(vit, files, num_classes=0)
    assert_close(found["float32"], expected)
    assert 0.999 < cosines(expected, found["bf16"]).min() < 1 - 1e-7


def test_eval_names_its_precision(resnet, clothes, cli):
    for flags, variant in ([], "float32"), (["--precision", "bf16"], "bf16"):
        result = cli("eval", "knn", resnet, "--data", clothes, "--json", *flags)
        assert json.loads(result.out)["variant"] == variant


def test_auto_takes_bf16_only_where_it_is_native_and_holds(models, images, monkeypatch):
    def chosen():
        return accelerate(load_extractor(models("vit")), precision="auto", images=images).variant

    native_bf16(monkeypatch, False)
    assert chosen() == "float32"
    native_bf16(monkeypatch, True)
    assert chosen() == "bf16"
    forward = eager.Bfloat16Embedder.forward
    monkeypatch.setattr(eager.Bfloat16Embedder, "forward", lambda *args: forward(*args) + 0.2)
    assert chosen() == "float32"


@pytest.mark.usefixtures("without_openvino")
def test_auto_traces_a_long_job_and_then_keeps_to_its_cache(resnet, onnx_file, images, monkeypatch):
    def chosen():
        return accelerate(load_extractor(resnet), precision="auto", images=images)

    native_bf16(monkeypatch, False)
    monkeypatch.setattr(onnx_graph, "trace", lambda graph: onnx.load(onnx_file))
    assert chosen().runtime == "eager"
    with monkeypatch.context() as patch:
        patch.setattr(acceleration, "LEAST_WORK", 0)
        values = extract(chosen(), images).values
    assert_close(values, load_extractor(resnet)([images.image(i) for i in range(len(images))]))
    assert count_missing(load_extractor(resnet), images) == len(images)
    assert chosen().runtime == "eager"  # whatever the cache holds
    monkeypatch.setattr(acceleration, "LEAST_WORK", 0)
    monkeypatch.setattr(onnx_graph, "trace", None)
    assert chosen().runtime == "onnx"


@pytest.mark.usefixtures("without_openvino")
def test_a_graph_that_is_not_the_model_is_not_used(models, onnx_file, images, monkeypatch):
    native_bf16(monkeypatch, False)
    monkeypatch.setattr(acceleration, "LEAST_WORK", 0)
    monkeypatch.setattr(onnx_graph, "trace", lambda graph: onnx.load(onnx_file))
    other = load_extractor(models("resnet", seed=1))
    assert accelerate(other, precision="auto", images=images).runtime == "eager"
    with pytest.raises(trunkhub.core.errors.TrunkhubError, match="cosine of only"):
        accelerate(other, runtime="onnx")(images.image(0))


@pytest.mark.usefixtures("without_openvino")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "bf16"}, "pip install openvino"),
        ({"precision": "bf16", "runtime": "onnx"}, "has no bf16"),
        ({"precision": "int8"}, "export it with int8=True"),
        ({"precision": "bf15"}, "bf16"),
        ({"runtime": "eager"}, "name the model itself"),
    ],
)
def test_what_cannot_run_is_refused(onnx_file, clothes, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        embed(onnx_file, clothes, tmp_path / "x.npy", device="cpu", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.usefixtures("openvino")
@pytest.mark.parametrize("one_by_one", [False, True])
def test_openvino_matches_timm(resnet, onnx_file, photos, one_by_one, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.setattr(openvino_runtime, "LARGE_IMAGE", 0 if one_by_one else np.inf)
    extractor = accelerate(load_extractor(onnx_file, device="cpu"), runtime="openvino")
    expected = in_timm(resnet, photos, num_classes=0)
    assert_close(extractor(photos), expected)
    assert_close(extractor(photos[0]), expected[:1])
    assert_close(extractor.run(extractor.preprocessing(photos)), expected)
    assert_close(extractor.head(expected), in_timm(resnet, photos))


@pytest.mark.usefixtures("openvino")
def test_openvino_refuses_to_resize(raw_onnx_file, images):
    plain = load_extractor(raw_onnx_file, device="cpu")
    with pytest.raises(InputError, match="without `preprocess`"):
        accelerate(plain, runtime="openvino")
    assert accelerate(plain, precision="auto", images=[images] * 8) is plain


@pytest.mark.usefixtures("openvino")
def test_openvino_never_loads_its_telemetry_or_torch(onnx_file, photos):
    script = (
        "import sys; from trunkhub_export import accelerate, load_extractor;"
        "accelerate(load_extractor(sys.argv[1], device='cpu'), runtime='openvino')(sys.argv[2]);"
        "print({name.split('.')[0] for name in sys.modules} & {'openvino_telemetry', 'torch'})"
    )
    done = subprocess.run([sys.executable, "-c", script, onnx_file, photos[0]], capture_output=True)
    assert done.stdout.strip() == b"set()", done.stderr


@pytest.mark.slow
@pytest.mark.usefixtures("openvino_bf16")
def test_a_model_and_its_export_run_alike_in_bf16(models, photos, tmp_path):
    export(vit := models("vit"), tmp_path / "vit.onnx")
    for source in (vit, tmp_path / "vit.onnx"):
        plain = load_extractor(source, device="cpu")
        extractor = accelerate(plain, precision="bf16", runtime="openvino")
        worst = cosines(in_timm(vit, photos, num_classes=0), extractor(photos)).min()
        assert extractor.runtime == "openvino"
        assert extractor.variant == "bf16"
        assert 0.999 < worst < 1 - 1e-7


@pytest.mark.slow
def test_every_process_takes_the_chosen_precision(resnet, clothes, images, tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "PART_SIZE", 16)
    embed(
        resnet, clothes, tmp_path / "x.npy", split="test", precision="bf16", nproc=2, device="cpu"
    )
    plain = load_extractor(resnet, device="cpu")
    assert count_missing(accelerate(plain, precision="bf16"), images) == 0
    assert count_missing(plain, images) == len(images)


@pytest.mark.usefixtures("openvino_bf16")
def test_a_file_is_run_for_its_check_whatever_the_cache_holds(
    model_folder, images, tmp_path, monkeypatch
):
    export(model_folder, tmp_path / "m.onnx")
    plain = load_extractor(tmp_path / "m.onnx", device="cpu")
    remember(accelerate(plain, precision="bf16"), Features(images, extract(plain, images).values))
    monkeypatch.setattr(acceleration, "LEAST_COSINE", 1 - 1e-9)  # which only float32 keeps
    assert not accelerate(plain, precision="auto", runtime="openvino", images=images).bf16


@pytest.mark.slow
@pytest.mark.usefixtures("openvino_bf16")
def test_int8_in_openvino_has_its_own_cache_and_ignores_its_batch_mates(clothes, images, tmp_path):
    model, file = "resnet18.ce_fashion_mnist", tmp_path / "m.onnx"
    export(model, file, int8=True, data=clothes)
    plain = load_extractor(file, device="cpu")
    fast = accelerate(plain, precision="bf16", runtime="openvino")
    found = extract(fast, images).values
    assert count_missing(plain, images) == len(images)
    assert cosines(extract(load_extractor(model), images).values, found).mean() > 0.99
    batch = fast.preprocessing([images.image(row) for row in range(8)])
    among_strangers = fast.run(np.concatenate([batch[:1], 5 * batch[1:]]))
    assert np.array_equal(among_strangers[0], fast.run(batch)[0])


def test_without_room_for_a_graph_auto_stays_eager_and_leaves_no_draft(resnet, images, monkeypatch):
    def fill_the_disk(graph, path, *_):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    dead = cache_folder("features") / ".draft-0123456789ab.onnx"  # a killed run's
    dead.touch(), dead.with_suffix(".lock").touch()
    monkeypatch.setattr(traced, "write_file", fill_the_disk)
    monkeypatch.setattr(acceleration, "LEAST_WORK", 0)
    native_bf16(monkeypatch, False)
    plain = load_extractor(resnet, device="cpu")
    assert accelerate(plain, precision="auto", images=images) is plain
    gc.collect()
    assert not list(dead.parent.glob(".draft-*"))
