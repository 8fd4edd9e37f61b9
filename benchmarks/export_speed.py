"""Time trunkhub's ways to run a backbone on the CPU against those in `export_peers.py`.

    python benchmarks/export_speed.py FOLDER_OF_JPEGS

Half of the photos calibrate int8. The others are timed, from their files and as prepared batches,
and give each way's cosine with eager float32. Loading is timed on neither side. The peers decode
ahead on a thread for each core, with timm's transform. OpenVINO and NNCF take part if installed.

Targets: `embed` at a mean cosine of 0.99 is 1.15x the fastest peer that reaches it; int8 is 3x
eager float32 with VNNI, and 2x without; float32 ONNX is 1.3x eager, and 1.4x from files.
"""

import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import timm
import torch
from export_common import exported, parser, race, verdict
from export_peers import Peer, peers
from PIL import Image

import trunkhub
from trunkhub.core.hardware import has_native_bf16, keep_freed_memory, usable_cores
from trunkhub_export import Extractor, accelerate, embed, load_extractor
from trunkhub_export.running.similarity import cosines
from trunkhub_export.writing.samples import choose_samples

SETS = ("avx2", "avx512_f", "avx_vnni", "avx512_vnni", "avx512_bf16", "amx_int8", "amx_bf16", "dot")
EAGER = "eager float32"


def our_ways(name: str, data: str, work: Path) -> dict[str, Extractor]:
    eager = load_extractor(name, device="cpu")
    ways = {"ours: eager bf16": accelerate(eager, precision="bf16")} if has_native_bf16() else {}
    for kind in ("float32", "int8"):
        ways[f"ours: {kind}"] = file = load_extractor(
            exported(name, work, kind, data), device="cpu"
        )
        with suppress(trunkhub.InputError):
            twin = accelerate(
                file, precision="bf16" if has_native_bf16() else None, runtime="openvino"
            )
            ways[f"ours: {'bf16' if twin.variant == 'bf16' else kind}, OpenVINO"] = twin
    return ways


def compare(name: str, data: str, work: Path, rounds: int, folder: Path) -> None:
    samples = choose_samples(trunkhub.open_data(data), 128)
    (photos := folder / "photos").mkdir()
    files = [photos / f"{row:03}.jpg" for row in range(len(samples.check))]
    for row, file in enumerate(files):
        file.write_bytes(samples.check.read(row))
    model = trunkhub.create_model(name, pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    calibration = torch.stack(
        [transform(samples.calibration.image(row)) for row in range(len(samples.calibration))]
    ).numpy()
    ours, theirs = our_ways(name, data, work), peers(model, work / Path(name).name, calibration)
    if not rounds:
        return
    found: dict[str, np.ndarray] = {}

    def decoded(size: int) -> Iterator[np.ndarray]:
        with ThreadPoolExecutor(usable_cores()) as pool:
            images = pool.map(
                lambda file: transform(Image.open(file).convert("RGB")).numpy(), files
            )
            while batch := list(islice(images, size)):
                yield np.stack(batch)

    def from_files(way: str, size: int) -> None:
        if way in theirs:
            np.save(out := folder / "theirs.npy", theirs[way](decoded(size)))
        else:
            out = embed(ours[way], photos, folder / "ours.npy", batch_size=size, overwrite=True)
        found[way] = np.load(out)

    def graph_alone(way: str, batches: list[np.ndarray]) -> None:
        run: Peer = theirs.get(way) or (lambda each: np.concatenate([*map(ours[way].run, each)]))
        run(batches)

    ways, columns = [*theirs, *ours], {}
    for size, count in ((1, 4), (16, 16)):
        batches = np.split(calibration[:count], count // size)
        seconds = race({way: partial(graph_alone, way, batches) for way in ways}, rounds)
        columns[f"graph {size}"] = {way: spent / count for way, spent in seconds.items()}
    for size in (1, 16):
        seconds = race({way: partial(from_files, way, size) for way in ways}, rounds, warm=True)
        columns[f"files {size}"] = {way: spent / len(files) for way, spent in seconds.items()}
    each = {way: cosines(found[EAGER], found[way]) for way in ways}
    print(f"\n{name}, {len(files)} photos, ms an image")
    print(f"{'':<26}{''.join(f'{title:>10}' for title in columns)}    cosine     worst")
    for way in ways:
        times = "".join(f"{1000 * column[way]:10.1f}" for column in columns.values())
        print(f"{way:<26}{times}{each[way].mean():10.5f}{each[way].min():10.4f}")
    graph, whole = columns["graph 16"], columns["files 16"]
    vnni = any(torch.cpu.get_capabilities().get(name) for name in ("avx_vnni", "avx512_vnni"))
    for way, column, target in (
        ("ours: int8", graph, 3 if vnni else 2),
        ("ours: float32", graph, 1.3),
        ("ours: float32", whole, 1.4),
    ):
        ratio = column[EAGER] / column[way]
        print(f"{way} is {ratio:.2f}x eager, against {target}: {verdict(ratio >= target)}")
    # The closest race is run again and longer, so that choosing its entrants does not decide it.
    holding = [way for way in sorted(ways, key=whole.__getitem__) if each[way].mean() >= 0.99]
    rivals, own = ([way for way in holding if way in side][:2] for side in (theirs, ours))
    entrants = dict.fromkeys([*rivals, *own, *({"ours: int8"} & {*holding})])
    final = race({way: partial(from_files, way, 16) for way in entrants}, 3 * rounds, warm=True)
    rival = min(rivals, key=final.__getitem__)
    for way in filter(ours.__contains__, entrants):
        ratio = final[rival] / final[way]
        print(f"embed, {way}, is {ratio:.2f}x {rival}, against 1.15: {verdict(ratio >= 1.15)}")


if __name__ == "__main__":
    options = parser(__doc__, "a folder of about 100 photographs")
    options.set_defaults(models=["facebook/dinov2-small", "resnet50.a1_in1k"])
    options.add_argument("--rounds", type=int, default=3, help="0 only makes the files")
    arguments = options.parse_args()
    os.environ["TRUNKHUB_CACHE_GB"] = "0"  # or later rounds would compute nothing
    keep_freed_memory()
    present = [name for name in SETS if torch.cpu.get_capabilities().get(name)]
    print(f"{usable_cores()} cores with {', '.join(present)}")
    for model_name in arguments.models:
        with tempfile.TemporaryDirectory() as scratch:
            compare(model_name, arguments.data, arguments.work, arguments.rounds, Path(scratch))
