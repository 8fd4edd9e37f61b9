"""Quantisation: each step against its own definition, and the whole against timm and min-max."""

import copy
import json
from collections import Counter
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper, numpy_helper
from onnxruntime.quantization import QuantType, quantize_static

import trunkhub
from tests.export.reference import PREPROCESSING, assert_close, in_timm
from trunkhub_export import ExportError, export, load_extractor
from trunkhub_export.running.backends.providers import open_session
from trunkhub_export.running.similarity import cosines
from trunkhub_export.writing import onnx_graph, parity
from trunkhub_export.writing.int8.activations import CalibrationBatches, Histogram, channel_extremes
from trunkhub_export.writing.int8.equalise import equalise
from trunkhub_export.writing.int8.layers import Layer, find_layers, integer_tensors, store_weights
from trunkhub_export.writing.int8.quantise import calibrate_layers, quantise, robust_layers
from trunkhub_export.writing.int8.rounding import Moments, round_layer
from trunkhub_export.writing.parity import Comparison


@pytest.fixture
def batches(clothes):
    return CalibrationBatches(trunkhub.open_data(clothes).split("train"), PREPROCESSING)


@pytest.fixture
def unseen(clothes):
    return sorted((clothes / "test").rglob("*.png"))


@pytest.fixture
def traced_already(onnx_file, monkeypatch):
    """Spare the exporter's seconds: the float graph of `resnet` exists."""
    monkeypatch.setattr(onnx_graph, "trace", lambda graph: onnx.load(onnx_file))


def run(model, batch):
    return open_session(model.SerializeToString()).run(None, {"images": batch})[0]


@pytest.mark.usefixtures("traced_already")
def test_int8_is_per_channel_and_runs_on_integer_kernels(resnet, clothes, unseen, tmp_path):
    file = tmp_path / "int8.onnx"
    result = export(resnet, file, int8=True, data=clothes)
    onnx.checker.check_model(file, full_check=True)
    extractor = load_extractor(file)
    each = cosines(in_timm(resnet, unseen, num_classes=0), extractor(unseen))
    assert result.metrics["cosine_mean"] == pytest.approx(each.mean(), abs=1e-5)
    assert 0.99 < each.mean() < 0.999999
    assert result.data.sizes == {"check": 32, "calibration": 96}
    assert result.settings["int8_layers"] == 13
    assert result.settings["float_layers"] == 0
    assert extractor.variant.startswith("int8-")
    scales = [t for t in onnx.load(file).graph.initializer if t.name.endswith(".w.scale")]
    assert {tuple(tensor.dims) for tensor in scales} == {(8,), (16,), (64,)}

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
    kernels = Counter(node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node)
    assert kernels["QLinearConv"] == 13
    assert kernels["QLinearAdd"] == 4
    assert kernels["QuantizeLinear"] == 1


@pytest.mark.usefixtures("traced_already")
def test_a_floor_out_of_reach_is_refused(resnet, clothes, tmp_path):
    with pytest.raises(ExportError, match=r"mean cosine is 0\.99.*lower `min_cosine`"):
        export(resnet, tmp_path / "x.onnx", int8=True, data=clothes, min_cosine=0.99999999)
    assert not list(tmp_path.iterdir())


@pytest.fixture
def agreements(monkeypatch):
    """Set what percentage of images each check in turn finds to keep their class."""
    found = []

    def measure(*arguments, measure=parity.measure):
        return measure(*arguments) | {"top1_agreement": found.pop(0)}

    monkeypatch.setattr(parity, "measure", measure)
    return found


@pytest.mark.usefixtures("traced_already")
def test_changed_answers_are_repaired_with_float_layers(resnet, clothes, tmp_path, agreements):
    agreements += [90, 100]
    result = export(resnet, tmp_path / "x.onnx", int8=True, data=clothes)
    assert 0 < result.settings["float_layers"] < result.settings["int8_layers"]


@pytest.mark.usefixtures("traced_already")
def test_changed_answers_that_stay_are_refused(resnet, clothes, tmp_path, agreements):
    agreements += [90, 90]
    with pytest.raises(ExportError, match=r"90\.0% keep their best class.*`min_agreement`"):
        export(resnet, tmp_path / "x.onnx", int8=True, data=clothes)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_int8_goes_with_scores_a_sidecar_and_preprocessing(resnet, clothes, unseen, tmp_path):
    file = tmp_path / "x.onnx"
    export(resnet, file, int8=True, scores=True, sidecar=True, preprocess=True, data=clothes)
    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    pixels = np.stack([trunkhub.load_image(photo) for photo in unseen])
    embeddings, scores = session.run(["embeddings", "scores"], {"pixels": pixels})
    assert_close(scores, load_extractor(resnet).head.scores(embeddings))  # the head stays in float
    assert np.mean(scores.argmax(axis=1) == in_timm(resnet, unseen).argmax(axis=1)) > 0.95
    assert json.loads(file.with_suffix(".json").read_text())["input"] == "uint8 NHWC"


def test_too_few_images_are_refused(resnet, photos, tmp_path):
    with pytest.raises(trunkhub.InputError, match="at least 8 different images"):
        export(resnet, tmp_path / "x.onnx", int8=True, data=photos[0].parent)


def test_uneven_channels_break_min_max_but_not_this(onnx_file, batches, unseen, tmp_path):
    model, batch = onnx.load(onnx_file), PREPROCESSING(unseen)
    expected, layers = run(model, batch), find_layers(model.graph)
    first, second = layers[1:3]  # of one block: scaling the channels between changes nothing
    factors = np.geomspace(1, 60, len(first.weight), dtype=np.float32)
    first.weight, first.bias = first.weight * factors[:, None, None, None], first.bias * factors
    second.weight = second.weight / factors[:, None, None]
    store_weights(model.graph, layers)
    onnx.save(model, tmp_path / "uneven.onnx")
    feeds = ({"images": images} for images in batches)
    reader = SimpleNamespace(get_next=lambda: next(feeds, None))
    options = {"per_channel": True, "reduce_range": True, "activation_type": QuantType.QUInt8}
    quantize_static(tmp_path / "uneven.onnx", tmp_path / "peer.onnx", reader, **options)
    peer = 1 - cosines(expected, run(onnx.load(tmp_path / "peer.onnx"), batch)).mean()
    ours = 1 - cosines(expected, run(quantise(model, batches, 0).model, batch)).mean()
    assert ours < peer / 3


def test_equalising_changes_the_weights_but_not_the_function(onnx_file, batches, unseen):
    model, batch = onnx.load(onnx_file), PREPROCESSING(unseen)
    expected, layers = run(model, batch), find_layers(model.graph)
    before, names = [layer.weight for layer in layers], integer_tensors(model.graph, layers)
    extremes, headroom = channel_extremes(model, names, batches)
    equalise(model.graph, layers, extremes, headroom)
    store_weights(model.graph, layers)
    assert not any(np.allclose(old, new.weight) for old, new in zip(before, layers, strict=True))
    assert_close(run(model, batch), expected)
    for name, observed in channel_extremes(model, names, batches)[0].items():
        assert_close(extremes[name], observed)


def test_ranges_leave_room_for_a_louder_image():
    """Each image wakes a channel of its own, as classes do in a network's last stage."""
    random = np.random.default_rng(0)
    identity = numpy_helper.from_array(np.eye(16, dtype="f4")[..., None, None], "w")
    nodes = [helper.make_node("Conv", ["images", "w"], ["y"])]
    ends = ([helper.make_tensor_value_info(n, 1, ["n", 16, 4, 4])] for n in ("images", "y"))
    model = helper.make_model(
        helper.make_graph(nodes, "g", *ends, [identity]),
        opset_imports=[helper.make_opsetid("", 20)],
        ir_version=10,
    )

    def peak(loudness):
        images = random.uniform(0.9, 1, (16, 16, 4, 4)).astype("f4")
        images[range(16), range(16)] *= loudness
        pixels = SimpleNamespace(image=images.__getitem__)
        batches = CalibrationBatches(MagicMock(wraps=pixels, __len__=lambda _: 16), np.stack)
        fresh = copy.deepcopy(model)
        _, grids = calibrate_layers(fresh, find_layers(fresh.graph), batches)
        return 255 * grids["images"].scale

    assert peak(1) < 1.1
    assert peak(2) > 3


@pytest.mark.usefixtures("traced_already")
def test_the_check_counts_the_images_that_keep_their_class(resnet, clothes, unseen, tmp_path):
    result = export(resnet, tmp_path / "int8.onnx", int8=True, data=clothes)
    extractor = load_extractor(tmp_path / "int8.onnx")
    same = extractor.head(extractor(unseen)).argmax(1) == in_timm(resnet, unseen).argmax(1)
    assert result.metrics["top1_agreement"] == pytest.approx(100 * same.mean())
    comparison = Comparison(np.asarray)
    comparison.add([np.eye(4)], [np.eye(4)[[0, 1, 2, 0]]])
    assert comparison.metrics()["top1_agreement"] == 75


@pytest.mark.slow
def test_a_vit_with_loud_channels_holds_whatever_its_batch_mates(models, batches, unseen, tmp_path):
    export(models("vit"), tmp_path / "vit.onnx")
    model, batch = onnx.load(tmp_path / "vit.onnx"), PREPROCESSING(unseen)
    expected, layers = run(model, batch), find_layers(model.graph)
    fc1 = next(layer for layer in layers if layer.weight.shape[:2] == (96, 24))
    norm = next(node for node in model.graph.node if node.output[0] == fc1.source)
    factors = np.where(np.arange(24) < 2, 40, 1).astype("f4")
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    for place in (1, 2):
        loud = numpy_helper.from_array(constants[norm.input[place]] * factors, f"loud{place}")
        model.graph.initializer.append(loud)
        norm.input[place] = loud.name
    fc1.weight = fc1.weight / factors[:, None, None]
    store_weights(model.graph, layers)
    assert_close(run(model, batch), expected)
    done = quantise(model, batches, 0)
    assert_close(run(model, batch), expected)  # smoothing kept the function
    assert done.int8_layers == 14
    assert done.float_layers == 5
    found = run(done.model, batch)
    assert cosines(expected, found).min() > 0.9998
    among_strangers = run(done.model, np.concatenate([batch[:1], 5 * batch[1:]]))
    np.testing.assert_allclose(among_strangers[0], found[0], atol=1e-5)
    np.testing.assert_allclose(run(done.model, batch[:1])[0], found[0], atol=1e-5)


@given(
    groups=st.sampled_from([1, 2, 48]),
    kernel=st.sampled_from([(3, 3), (3, 5)]),
    stride=st.integers(1, 2),
    dilation=st.integers(1, 2),
)
def test_feedback_beats_rounding_to_the_nearest(groups, kernel, stride, dilation):
    random = np.random.default_rng(0)
    smooth = random.normal(size=(64, 48, 1, 1)) + random.normal(size=(64, 1, 12, 12)).cumsum(3)
    inputs = (3 + smooth + 0.1 * random.normal(size=smooth.shape)).astype(np.float32)
    attributes = {"strides": [stride] * 2, "dilations": [dilation] * 2, "pads": [1, 0, 1, 0]}
    node = helper.make_node("Conv", ["x", "w", "b"], ["y"], group=groups, **attributes)
    weight = random.normal(size=(48, 48 // groups, *kernel)).astype(np.float32)
    layer = Layer(node, weight, random.normal(size=48).astype(np.float32))
    moments = Moments(layer)
    moments.add(inputs, random)
    rounded = round_layer(layer, moments, input_scale=0.01)
    scales = rounded.scales[:, None, None, None]

    def spread(found, bias):
        arrays = (inputs[:8], found - weight, bias - layer.bias)
        tensors = (torch.tensor(array, dtype=torch.float32) for array in arrays)
        return torch.conv2d(*tensors, stride, (1, 0), dilation, groups).square().mean()

    assert np.abs(rounded.weight).max() <= 64
    ours = spread(rounded.weight * scales, rounded.bias * rounded.scales * 0.01)
    assert ours < 0.5 * spread(np.rint(weight / scales) * scales, layer.bias)


def test_an_emptied_filter_keeps_its_bias():
    node = helper.make_node("Conv", ["x", "w", "b"], ["y"])
    layer = Layer(node, np.zeros((2, 3, 1, 1), np.float32), np.array([5, 0], np.float32))
    moments = Moments(layer)
    moments.add(np.zeros((1, 3, 4, 4), np.float32), np.random.default_rng(0))
    rounded = round_layer(layer, moments, input_scale=0.01)
    np.testing.assert_allclose(rounded.bias * rounded.scales * 0.01, [5, 0], rtol=1e-5)


@pytest.mark.parametrize("signed", [False, True])
def test_the_grid_has_less_error_than_min_max(signed):
    random = np.random.default_rng(0)
    values = random.laplace(size=2_000_000).astype(np.float32)
    values = values if signed else values.clip(0)
    histogram = Histogram(values.min(), values.max())
    for part in np.array_split(values, 40):
        histogram.add(part, random)

    def error(scale, zero):
        return np.mean(
            ((np.clip(np.rint(values / scale) + zero, 0, 255) - zero) * scale - values) ** 2
        )

    grid, widest = histogram.grid(), np.ptp(values) / 255
    assert error(grid.scale, grid.zero) < 0.95 * error(widest, round(-values.min() / widest))


def test_only_the_sensitive_layers_stay_in_float():
    layers, harm = list(range(10)), {3: 0.05, 7: 0.2}

    def error(chosen):
        return sum(harm.get(layer, 0.001) for layer in chosen)

    def spared(allowed, aim):
        segments = [[layer] for layer in layers]
        return set(layers) - set(robust_layers(layers, segments, error, allowed, aim))

    assert spared(0.3, 0.3) == set()
    assert spared(0.1, 0.1) == {7}
    assert spared(0.02, 0.02) == {3, 7}
    assert len(spared(0, 0)) == 5
    assert spared(0.3, 0) == {3, 7}


@pytest.mark.slow
@pytest.mark.parametrize("family", ["mobilenet", "densenet", "convnext", "vit"])
def test_other_families_quantise(models, clothes, unseen, tmp_path, family):
    file = tmp_path / "int8.onnx"
    result = export(
        models(family),
        file,
        int8=True,
        preprocess=family == "vit",
        data=clothes,
        min_cosine=0.9,
        min_agreement=0,
    )
    onnx.checker.check_model(file, full_check=True)
    expected = in_timm(models(family), unseen, num_classes=0)
    assert cosines(expected, load_extractor(file)(unseen)).mean() > 0.9
    assert result.settings["int8_layers"] >= 8
