"""`demo`: the whole job on the bundled sample, through the public functions."""

from dataclasses import dataclass
from pathlib import Path

import trunkhub
import trunkhub_eval
import trunkhub_export
from trunkhub.core.console import log, logs_shown
from trunkhub.core.files import PathLike
from trunkhub.data.resolver import bundled_sample
from trunkhub_train.training import train

_RECIPES = {"SupDCL": "supdcl-tiny", "CDL": "cdl-tiny"}
# Clothes are centred and upright, so they want gentler crops and fewer epochs than photographs.
_SHORTER = {
    "epochs": 10,
    "batch_size": 64,
    "augment": {"scale": [0.85, 1], "jitter": 0},
    "schedule.warmup_epochs": 0.3,
    "validation.every": 5,
}


@dataclass(frozen=True)
class DemoModel:
    """One model that the demo made."""

    method: str
    """`SupDCL` or `CDL`."""
    folder: Path
    """The model folder."""
    onnx: Path
    """Its ONNX export."""
    embeddings: Path
    """The test images' embeddings."""
    card: Path
    """Its model card."""
    classify: trunkhub.Result
    """The model's classifier, in PyTorch."""
    linear: trunkhub.Result
    """A linear probe on the exported file's features."""


@logs_shown()
def demo(out: PathLike = "trunkhub-demo") -> list[DemoModel]:
    """Train with SupDCL and CDL on `sample`, then export, embed, evaluate and write each card.

    Args:
        out: The folder for the two runs.

    Returns:
        The two models, with their files and results.
    """
    models: list[DemoModel] = []
    for method, recipe in _RECIPES.items():
        log.info("%s, model %d of %d", method, len(models) + 1, len(_RECIPES))
        run = Path(out).expanduser() / method.lower()
        folder = train(recipe, _SHORTER, data=bundled_sample(), out=run)
        onnx = folder / "exports" / "model.onnx"
        embeddings = run / "embeddings.parquet"
        trunkhub_export.export(folder, onnx)
        trunkhub_export.embed(onnx, bundled_sample(), embeddings, split="test")
        classify = trunkhub_eval.classify(folder, bundled_sample())
        linear = trunkhub_eval.linear(onnx, bundled_sample())
        card = trunkhub.write_card(folder)
        models.append(DemoModel(method, folder, onnx, embeddings, card, classify, linear))
    return models
