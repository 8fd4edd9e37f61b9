"""`fit` against fastai and AutoGluon MultiModal, with the same photos and the same minutes.

Each peer needs an environment of its own, whose Python the options name:

    python -m venv fastai && fastai/bin/pip install fastai timm
    python -m venv autogluon && autogluon/bin/pip install autogluon.multimodal

A peer runs once for each of its models, and its best run counts. fastai's first model runs at two
learning rates. A run gets --time, or as long as `fit` took if that is longer. Its minutes cover
training alone, whereas those of `fit` include its test scores, its export and its report.

`fit` also starts from the peers' ResNet, so that the backbone does not decide, and has two runs
with `--time 0`, one of them at --quick-size pixels. Of its runs from --init, the longest that ends
within a third of the best peer's time must reach that peer.

All compute in float32, and are scored on the test images that repeat no training image. With
--scratch, a stopped race goes on where it was.
"""

import json
import os
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from unittest import mock

from sklearn.metrics import accuracy_score, balanced_accuracy_score

from benchmarks.common.inputs import name_by_digest, weights_folder, write_class_folders
from benchmarks.common.report import Report
from benchmarks.common.timer import run_python
from trunkhub import Dataset, open_data
from trunkhub.formats.held_out import read_held_out
from trunkhub_train.fitting.folder import FitFolder
from trunkhub_train.options import DEFAULT_INIT

PEER = "fastai and AutoGluon MultiModal."
TARGET = "The best top-1 on every set, and the better peer's in a third of its time."

RESNET = "hf-hub:timm/resnet18.a1_in1k"
FASTAI_MODELS = [DEFAULT_INIT, RESNET]
FASTAI_DEFAULT_LR = 2e-3
FASTAI_RAISED_LR = 8e-3  # The default barely moves a ResNet's body, but this may unsettle a ViT.
# AutoGluon's old timm could run DINOv2 only at 518 px.
AUTOGLUON_MODELS = ["hf-hub:timm/mobilenetv3_large_100.ra_in1k", RESNET]
_SCRIPTS = Path(__file__).with_name("peers")
# The peers use no bfloat16 on a CPU, so it must not be what wins the race.
_TRUNKHUB_IN_FLOAT32 = """
from trunkhub.core import hardware
hardware.has_native_bf16 = lambda: False

from trunkhub_cli.app import main
main()
"""


class Run(NamedTuple):
    tool: str
    model: str
    seconds: float
    answers: dict[str, str]
    """The class that it gives each test image, by the file's name without its suffix."""


def run_fit(photos: Path, model: str, options: str) -> Run:
    name = f"fit-{Path(model).name}{options.replace(' ', '')}"
    folder = photos.with_name(name)
    record = photos.with_name(f"{name}.json")
    if not record.exists():
        arguments = [photos, "--out", folder, "--init", weights_folder(model), *options.split()]
        with TemporaryDirectory() as cache, mock.patch.dict(os.environ, TRUNKHUB_CACHE=cache):
            usage = run_python(_TRUNKHUB_IN_FLOAT32, "fit", *arguments)
        run = FitFolder(folder)
        test = read_held_out(run.model, model).of_role("test")
        answers = {
            name_by_digest(digest): run.classes[best]
            for digest, best in zip(test.digests, test.probabilities.argmax(axis=1), strict=True)
        }
        record.write_text(json.dumps({"seconds": usage.seconds, "answers": answers}))
    return _read_run(f"`fit {options}`", model, record)


def run_fastai(python: Path, photos: Path, model: str, minutes: float, lr: float) -> Run:
    record = photos.with_name(f"fastai-{Path(model).name}-{minutes:g}-{lr:g}.json")
    if not record.exists():
        timm_name = f"local-dir:{weights_folder(model)}"
        arguments = [photos, timm_name, str(60 * minutes), record, str(lr)]
        subprocess.run([python, _SCRIPTS / "train_fastai.py", *arguments], check=True)
    return _read_run(f"fastai at a rate of {lr:g}", model, record)


def run_autogluon(python: Path, photos: Path, model: str, minutes: float) -> Run:
    record = photos.with_name(f"AutoGluon-{Path(model).name}-{minutes:g}.json")
    if not record.exists():
        arguments = [photos, Path(model).name, str(60 * minutes), record]
        subprocess.run([python, _SCRIPTS / "train_autogluon.py", *arguments], check=True)
    return _read_run("AutoGluon", model, record)


def _read_run(tool: str, model: str, record: Path) -> Run:
    fields = json.loads(record.read_bytes())
    answers = {Path(name).stem: label for name, label in fields["answers"].items()}
    return Run(tool, Path(model).name, fields["seconds"], answers)


def judge(report: Report, source: Dataset, ours: list[Run], peers: list[Run]) -> None:
    test = source.split("test")
    truth = {
        name_by_digest(digest): test.classes[label]
        for digest, label in zip(test.digests(), test.labels, strict=True)
    }
    names = sorted(set.intersection(*(set(run.answers) for run in [*ours, *peers])))
    labels = [truth[name] for name in names]

    def top1(run: Run) -> float:
        return 100 * accuracy_score(labels, [run.answers[name] for name in names])

    for run in [*ours, *peers]:
        answers = [run.answers[name] for name in names]
        report.add(
            {
                "Data": source.name,
                "Tool": run.tool,
                "Backbone": run.model,
                "Minutes": run.seconds / 60,
                "Top-1": top1(run),
                "Balanced": 100 * balanced_accuracy_score(labels, answers),
            }
        )
    if peers:
        best_peer = max(peers, key=top1)
        *from_init, _ = ours  # the last starts from the ResNet
        report.check(f"{source.name}: the lead", top1(from_init[-1]) > top1(best_peer))

        # The clock picks the run that counts, so that test scores have no say in it.
        in_time = [run for run in from_init if run.seconds <= best_peer.seconds / 3]
        longest = max(in_time, key=lambda run: run.seconds, default=None)
        report.check(f"{source.name}: a third", longest and top1(longest) >= top1(best_peer))


def measure(
    report: Report,
    data: list[str],
    time: float = 4,
    quick_size: int = 112,
    init: str = DEFAULT_INIT,
    resnet: str = RESNET,
    fastai: Path | None = None,
    autogluon: Path | None = None,
    fastai_model: list[str] = FASTAI_MODELS,
    autogluon_model: list[str] = AUTOGLUON_MODELS,
) -> None:
    for source in map(open_data, data):
        photos = report.scratch / source.name / "photos"
        for split in ("train", "test"):
            write_class_folders(source.split(split), photos / split)

        ours = [
            run_fit(photos, init, f"--time 0 --image-size {quick_size}"),
            run_fit(photos, init, "--time 0"),
            run_fit(photos, init, f"--time {time:g}"),
            run_fit(photos, resnet, f"--time {time:g}"),
        ]
        minutes = max(time, *(run.seconds / 60 for run in ours))
        peers = []
        if fastai is not None:
            peers.append(run_fastai(fastai, photos, fastai_model[0], minutes, FASTAI_DEFAULT_LR))
            for model in fastai_model:
                peers.append(run_fastai(fastai, photos, model, minutes, FASTAI_RAISED_LR))
        if autogluon is not None:
            for model in autogluon_model:
                peers.append(run_autogluon(autogluon, photos, model, minutes))
        judge(report, source, ours, peers)
