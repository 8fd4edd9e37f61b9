"""Fitting the chosen candidate to all training images, and saving it as a model folder."""

import hashlib
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from safetensors.numpy import save

from trunkhub import TrunkhubError, model_info
from trunkhub.cards.writing import folder_with_card
from trunkhub.data.digests import Digests
from trunkhub.formats.held_out import HELD_OUT, HeldOut
from trunkhub.formats.model_folder import CLASSES, Adapter
from trunkhub.formats.split import SPLIT
from trunkhub.formats.trained_on import trained_on
from trunkhub.models.config import timm_config
from trunkhub.models.saving import save_model
from trunkhub_export.arrays import Floats, softmax
from trunkhub_export.head import Head, calibrating_factor, lenient_threshold
from trunkhub_train.fitting.classifiers import fit_classifier
from trunkhub_train.fitting.folds import Validation
from trunkhub_train.fitting.scoring import Candidate, HeldOutOutputs
from trunkhub_train.fitting.search import Choice
from trunkhub_train.fitting.splitting import Split

_LEAST_COSINE = 0.999


@dataclass(frozen=True)
class FinalModel:
    choice: Choice
    embeddings: Floats
    """Of the run's images. Those that no split holds are void."""
    head: Head


def finalise(choice: Choice, split: Split, validation: Validation) -> FinalModel:
    """Fit the winner to all training images, with the calibration that its folds showed."""
    winner = choice.winner
    train = validation.train
    test = split.rows("test")
    embeddings = winner.embedder.embed(winner.route, train).copy()
    embeddings[test] = winner.embedder.embed_test(winner.route, test)
    head = fit_classifier(
        winner.classifier, embeddings[train], split.labels[train], len(split.classes)
    )
    outputs = choice.outputs
    factor = np.float32(calibrating_factor(outputs.logits, split.labels[outputs.rows]))
    calibrated = replace(
        head,
        weight=factor * head.weight,
        bias=factor * head.bias,
        classes=split.classes,
        threshold=lenient_threshold(outputs.similarities),
    )
    return FinalModel(choice, embeddings, calibrated)


def save_fitted(
    folder: Path, final: FinalModel, split: Split, *, faulty: Digests, command: str
) -> None:
    winner = final.choice.winner
    backbone = winner.backbone
    network, model_args = _network(winner, split)
    _check_embedding(network, final, split)
    config = timm_config(
        network,
        architecture=backbone.architecture[0],
        model_args=model_args,
        preprocessing=backbone.preprocessing,
        label_names=None,
    )
    head = final.head
    assert head.means is not None
    classifier = save({"weight": head.weight, "bias": head.bias, "means": head.means})
    train = split.dataset.splits["train"]
    is_trained = backbone.is_fine_tuned or winner.route.attention
    tag = re.sub(r"[^a-z0-9]+", "_", f"fit {split.source.name}".lower()).strip("_")
    with folder_with_card(folder) as draft:
        save_model(
            network,
            draft,
            config,
            files={
                CLASSES: classifier,
                SPLIT: split.to_store(faulty).encode(),
                HELD_OUT: _held_out(final, split).encode(),
            },
            trained_on=np.concatenate([trained_on(backbone.ref.folder), train.digests()]),
            name=f"{config['architecture']}.{tag}",
            method="ce" if is_trained else None,
            cdl="uni" if is_trained else None,
            init=backbone.ref.name,
            data=split.dataset.record(train=train),
            scoring="cosine",
            command=command,
            adapter=Adapter(
                name=" + ".join(winner.route.steps) or "none",
                is_last_layer=False,
                classifier=winner.classifier,
                classes=split.classes,
                classes_sha256=hashlib.sha256(classifier).hexdigest(),
                threshold=head.threshold,
                base_license=model_info(backbone.init)["license"],
                candidates=tuple(each.record(chosen=each is winner) for each in final.choice.table),
            ),
        )


def _network(winner: Candidate, split: Split) -> tuple[Any, dict[str, Any]]:
    """Return the timm model whose pooled output is the embedding, and its arguments."""
    backbone = winner.backbone
    architecture, model_args = backbone.architecture
    train = split.rows("train")
    pooling = winner.embedder.pooling(winner.route, train)
    if pooling is None:
        return backbone.model, model_args
    model_args = model_args | (backbone.pooling_args or {})
    with torch.random.fork_rng([]):
        network = timm.create_model(architecture, **model_args, num_classes=0).eval()
    state = backbone.model.state_dict()
    kept = {name: tensor for name, tensor in state.items() if not name.startswith("attn_pool.")}
    network.load_state_dict(kept, strict=False)
    pooling.write_into(network.attn_pool, winner.embedder.adapter(winner.route, train))
    return network.to(backbone.device), model_args


@torch.no_grad()
def _check_embedding(network: Any, final: FinalModel, split: Split) -> None:
    """Prove that timm computes from pixels the embedding that was validated."""
    backbone = final.choice.winner.backbone
    rows = split.rows("train")[:2]
    in_timm = network(backbone.prepare(split.images, rows.tolist()).to(backbone.device)).cpu()
    cosine = float(torch.cosine_similarity(in_timm, torch.from_numpy(final.embeddings[rows])).min())
    # An adapter magnifies the rounding of bfloat16.
    if not cosine >= (_LEAST_COSINE if backbone.dtype is None else 0.95):
        raise TrunkhubError(
            f"timm's {type(network).__name__} keeps a cosine of only {cosine:.3f} with the chosen "
            "embedding, so no model was written; start from another model"
        )


def _held_out(final: FinalModel, split: Split) -> HeldOut:
    def probabilities(outputs: HeldOutOutputs) -> Floats:
        factor = calibrating_factor(outputs.logits, split.labels[outputs.rows])
        return softmax(factor * outputs.logits)

    winner = final.choice.outputs
    frozen = final.choice.frozen_outputs
    only_frozen = ~np.isin(frozen.rows, winner.rows)
    test = split.rows("test")
    rows = np.concatenate([test, winner.rows, frozen.rows[only_frozen]])
    counts = [len(test), len(winner.rows), int(only_frozen.sum())]
    return HeldOut(
        digests=split.images.digests()[rows],
        labels=split.labels[rows].astype(np.int64),
        objects=split.objects[rows].astype(np.int64),
        roles=np.repeat(["test", "validation", "frozen"], counts),
        probabilities=np.concatenate(
            [
                final.head.probabilities(final.embeddings[test]),
                probabilities(winner),
                probabilities(frozen)[only_frozen],
            ],
            dtype=np.float32,
        ),
        similarities=np.concatenate(
            [
                final.head.scores(final.embeddings[test]).max(axis=1),
                winner.similarities,
                frozen.similarities[only_frozen],
            ]
        ),
    )
