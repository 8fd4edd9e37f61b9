"""Milliseconds an image of each way to run a backbone on a CPU, from JPEG files to an array file.

Half of the PHOTOS, about a hundred, calibrate int8. The others are timed, and give each way's mean
cosine with eager float32. Loading is timed on neither side. The peers decode ahead on a thread for
each core, with timm's transform. OpenVINO and NNCF take part if they are installed.
"""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image

import trunkhub
from benchmarks.common.inputs import exported
from benchmarks.common.report import Report
from benchmarks.common.timer import race
from benchmarks.peers.runtimes import Peer, peers
from trunkhub.core.hardware import has_native_bf16, keep_freed_memory, usable_cores
from trunkhub_export import Extractor, accelerate, embed, load_extractor
from trunkhub_export.running.similarity import cosines
from trunkhub_export.writing.samples import choose_samples

PEER = "Eager timm, ONNX Runtime's own optimiser and quantiser, OpenVINO and NNCF."
TARGET = "1.15 times the speed of the fastest peer that keeps a cosine of 0.99."

MODELS = ["facebook/dinov2-small", "resnet50.a1_in1k"]
_BATCH_SIZE = 16

Way = Callable[[], np.ndarray]
"""Embeds all the photos."""


def our_extractors(model: str, data: str, scratch: Path) -> dict[str, Extractor]:
    precision = "bf16" if has_native_bf16() else None
    extractors = {}
    if precision:
        eager = load_extractor(model, device="cpu")
        extractors["trunkhub: eager bf16"] = accelerate(eager, precision=precision)
    for kind in ("float32", "int8"):
        file = load_extractor(exported(model, kind, data, scratch), device="cpu")
        extractors[f"trunkhub: {kind}"] = file
        with suppress(trunkhub.InputError):  # OpenVINO is not installed
            in_openvino = accelerate(file, precision=precision, runtime="openvino")
            extractors[f"trunkhub: {kind}, OpenVINO"] = in_openvino
    return extractors


def run_ours(extractor: Extractor, photos: Path) -> np.ndarray:
    out = photos.with_name("ours.npy")
    return np.load(embed(extractor, photos, out, batch_size=_BATCH_SIZE, overwrite=True))


def run_peer(peer: Peer, transform: Callable[..., torch.Tensor], photos: Path) -> np.ndarray:
    files = sorted(photos.iterdir())

    def decode(file: Path) -> np.ndarray:
        return transform(Image.open(file).convert("RGB")).numpy()

    def batches() -> Iterator[np.ndarray]:
        with ThreadPoolExecutor(usable_cores()) as pool:
            images = pool.map(decode, files)
            for first in range(0, len(files), _BATCH_SIZE):
                yield np.stack([next(images) for _ in files[first : first + _BATCH_SIZE]])

    out = photos.with_name("theirs.npy")
    np.save(out, peer(batches()))
    return np.load(out)


def ways_of(model: str, data: str, scratch: Path) -> tuple[dict[str, Way], dict[str, Way]]:
    """Return our ways, and the peers'."""
    samples = choose_samples(trunkhub.open_data(data), 128)
    photos = scratch / "photos"
    photos.mkdir(exist_ok=True)
    for row in range(len(samples.check)):
        (photos / f"{row:03}.jpg").write_bytes(samples.check.read(row))

    network = trunkhub.create_model(model, pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    calibration_images = map(samples.calibration.image, range(len(samples.calibration)))
    calibration = torch.stack([transform(image) for image in calibration_images]).numpy()

    extractors = our_extractors(model, data, scratch)
    rivals = peers(network, scratch / Path(model).name, calibration)
    ours = {name: partial(run_ours, each, photos) for name, each in extractors.items()}
    theirs = {name: partial(run_peer, each, transform, photos) for name, each in rivals.items()}
    return ours, theirs


def measure(report: Report, photos: str, models: list[str] = MODELS, rounds: int = 3) -> None:
    os.environ["TRUNKHUB_CACHE_GB"] = "0"  # or later rounds would compute nothing
    keep_freed_memory()
    for model in models:
        ours, theirs = ways_of(model, photos, report.scratch)
        ways = theirs | ours
        embeddings = {name: way() for name, way in ways.items()}
        expected = embeddings["eager float32"]
        cosine = {name: cosines(expected, found).mean() for name, found in embeddings.items()}
        seconds = race(ways, rounds, warm_up=False, pause=0.1)
        for name in ways:
            report.add(
                {
                    "Model": Path(model).name,
                    "Way": name,
                    "ms an image": 1000 * seconds[name] / len(expected),
                    "Cosine": f"{cosine[name]:.4f}",
                }
            )

        # The fastest of each side race again, so that the luck of being chosen does not decide.
        finalists = [
            min((name for name in side if cosine[name] >= 0.99), key=seconds.__getitem__)
            for side in (ours, theirs)
        ]
        final = race({name: ways[name] for name in finalists}, 3 * rounds, pause=0.1)
        our_seconds, their_seconds = final.values()
        report.check(f"{model}: {' against '.join(finalists)}", their_seconds >= 1.15 * our_seconds)
