"""Filtering a data set by class or domain, and leave-one-domain-out splits."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from trunkhub.core.errors import InputError
from trunkhub.data.dataset import Dataset, ImageSet, renumber
from trunkhub.data.spec import Spec, read_choice
from trunkhub.data.splits import rank_paths


def apply_filters(dataset: Dataset, spec: Spec) -> Dataset:
    """Apply a spec's filters. Splits are sampled first, so no filter changes an image's split."""
    left_out: tuple[str, ...] = ()
    text = spec.last("test_domain")
    if text is not None:
        left_out = _read_domains(dataset, text)

    seed = spec.seed("class_seed")
    if seed is not None and not spec.last("classes"):
        raise InputError("::class_seed cannot take effect alone; add a slice, as in ::classes=0::2")

    for option, text in spec.options:
        if option == "classes":
            dataset = _keep_classes(dataset, text, seed)
        elif option == "domains":
            dataset = _keep_domains(dataset, {*_read_domains(dataset, text), *left_out})
    if not len(dataset.images):
        raise InputError(f"no image of {dataset.name} is in both the chosen classes and domains")
    return _leave_out(dataset, left_out) if left_out else dataset


def _keep_classes(dataset: Dataset, text: str, seed: int | None) -> Dataset:
    if not dataset.classes:
        raise InputError(f"{dataset.name} has no labels, so it cannot be filtered by class")
    names = list(dataset.classes)
    if seed is not None:
        names = [names[i] for i in np.argsort(rank_paths(names, f"classes {seed}"))]
    chosen = set(read_choice(text, names, "class", dataset.class_sets))
    kept = tuple(name for name in dataset.classes if name in chosen)
    if kept == dataset.classes:
        return dataset

    def keep(images: ImageSet) -> ImageSet:
        labels = images.labels_in(kept)
        return replace(images, labels=labels, classes=kept).subset(labels >= 0)

    sets = {
        name: tuple(label for label in members if label in kept)
        for name, members in dataset.class_sets.items()
    }

    # The hash gives two equally large selections of classes different names.
    classes_hash = hashlib.sha256(json.dumps(kept).encode()).hexdigest()[:4]
    name_suffix = text if text in sets else f"{len(kept)}-classes-{classes_hash}"
    note = f"Filtered to {len(kept)} of {len(dataset.classes)} classes."
    filtered = _apply_to_all_splits(dataset, keep, name_suffix, note)
    return replace(filtered, class_sets={name: names for name, names in sets.items() if names})


def _keep_domains(dataset: Dataset, chosen: set[str]) -> Dataset:
    kept = tuple(name for name in dataset.domains if name in chosen)
    if kept == dataset.domains:
        return dataset

    def keep(images: ImageSet) -> ImageSet:
        labels = renumber(images.domain_labels, images.domains, kept)
        return replace(images, domain_labels=labels, domains=kept).subset(labels >= 0)

    return _apply_to_all_splits(
        dataset, keep, "-".join(kept), f"Filtered to the domains {', '.join(kept)}."
    )


def _leave_out(dataset: Dataset, domains: tuple[str, ...]) -> Dataset:
    """Test on all images of `domains`. The other domains give the train and val splits."""
    images = dataset.images
    named = ", ".join(domains)
    in_test_domain = renumber(images.domain_labels, images.domains, domains) >= 0
    in_train_split = np.isin(images.rows, dataset.split("train").rows)
    in_any_split = np.isin(
        images.rows, np.concatenate([part.rows for part in dataset.splits.values()])
    )
    masks = {
        "train": in_train_split & ~in_test_domain,
        "val": in_any_split & ~in_train_split & ~in_test_domain,
    }
    if not masks["train"].any():
        raise InputError(f"test_domain={named} leaves nothing of {dataset.name} to train on")
    masks["test"] = in_any_split & in_test_domain

    note = f"The test split is all of {named}; the other domains' held-out images are val."
    return replace(
        dataset,
        name=f"{dataset.name}-to-{'-'.join(domains)}",
        splits={name: images.subset(mask) for name, mask in masks.items() if mask.any()},
        notes=(*dataset.notes, note),
    )


def _read_domains(dataset: Dataset, text: str) -> tuple[str, ...]:
    if not dataset.domains:
        raise InputError(
            f"{dataset.name} has no domains; keep it as DOMAIN/CLASS/image, or add a domain column"
        )
    return read_choice(text, dataset.domains, "domain")


def _apply_to_all_splits(
    dataset: Dataset, change: Callable[[ImageSet], ImageSet], name_suffix: str, note: str
) -> Dataset:
    splits = {name: change(images) for name, images in dataset.splits.items()}
    return replace(
        dataset,
        name=f"{dataset.name}-{name_suffix}",
        images=change(dataset.images),
        splits={name: images for name, images in splits.items() if len(images)},
        notes=(*dataset.notes, note),
    )
