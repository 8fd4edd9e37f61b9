"""Running the backbone once for all candidates, and keeping what each of them needs."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from trunkhub import ImageSet, InputError
from trunkhub.core.console import log, progress
from trunkhub.core.hardware import usable_cores, without_tf32
from trunkhub.formats.versions import hash_of
from trunkhub.models.features import pool
from trunkhub_export.arrays import Floats, Ints, blocks
from trunkhub_export.running.cache import Block, FeatureCache
from trunkhub_export.running.prefetch import prefetch
from trunkhub_train.fitting.backbone import Backbone
from trunkhub_train.fitting.row_file import RowFile

_FORMAT = 1
_LAYOUT_SIDE = 4
_LAYOUT_CHANNELS = 64
_IMAGES_IN_A_SHARD = 128
_LARGEST_HALF = 65_000.0


@dataclass(frozen=True)
class Activations:
    """What a backbone makes of N images."""

    pooled: Floats
    """(N, D): the backbone's own embedding."""
    tokens: RowFile | None
    """(N, T, D) after the final norm, if the backbone can take attention pooling."""
    device: torch.device


@dataclass(frozen=True)
class FrozenPass:
    activations: Activations
    layout: Floats
    """(N, 16, 64): the frozen blocks' output on a coarse grid, which tells one object from
    another of its kind."""
    trunk: RowFile | None
    """The frozen blocks' whole output, if it was asked for and the backbone can be cut."""


def run_frozen(backbone: Backbone, images: ImageSet, *, keep_trunk: bool) -> FrozenPass:
    """Read each image's activations from the cache, and compute those that it lacks."""
    parts = ["pooled", "layout"]
    parts += ["tokens"] if backbone.pooling_args else []
    parts += ["trunk"] if backbone.is_cut else []
    caches = {part: cache_of(backbone, part, images) for part in parts}
    wanted = [part for part in parts if keep_trunk or part != "trunk"]
    files = {part: RowFile() for part in wanted if part in ("tokens", "trunk")}
    arrays: dict[str, Floats] = {}

    def keep(part: str, rows: Ints, values: Floats) -> None:
        if part in files:
            files[part].put(rows, values)
        elif part in wanted:
            if part not in arrays:
                arrays[part] = np.empty((len(images), *values.shape[1:]), values.dtype)
            arrays[part][rows] = values

    parts_found = np.zeros(len(images), int)
    for part in wanted:
        for rows, values in caches[part].read(np.arange(len(images))):
            keep(part, rows, values)
            parts_found[rows] += 1
    missing = np.flatnonzero(parts_found < len(wanted))
    for part, (rows, values) in _compute(backbone, images, missing, caches):
        keep(part, rows, values)

    activations = Activations(arrays["pooled"], files.get("tokens"), backbone.device)
    return FrozenPass(activations, arrays["layout"], files.get("trunk"))


def activations_of(backbone: Backbone, batches: Iterable[Tensor]) -> Activations:
    """Take pixels through the backbone, and cache nothing. Rows follow the order of the batches."""
    pooled: list[Floats] = []
    tokens = RowFile() if backbone.pooling_args else None
    for pixels in batches:
        outputs = _forward(backbone, pixels)
        if tokens is not None:
            tokens.put(len(pooled) + np.arange(len(pixels)), outputs["tokens"])
        pooled.extend(outputs["pooled"])
    return Activations(np.stack(pooled), tokens, backbone.device)


def cache_of(backbone: Backbone, part: str, images: ImageSet) -> FeatureCache:
    cut = sum(parameter.requires_grad for parameter in backbone.model.parameters())
    key = hash_of([_FORMAT, backbone.identity, str(backbone.dtype), cut, part])
    return FeatureCache(key[:32], images)


def batch_size_for(device: torch.device) -> int:
    """Larger passes fall out of a CPU's cache, and run slower."""
    return 4 * min(usable_cores(), 8) if device.type == "cpu" else 64


def to_half(tensor: Tensor) -> Floats:
    return tensor.float().clamp(-_LARGEST_HALF, _LARGEST_HALF).half().cpu().numpy()


def _compute(
    backbone: Backbone, images: ImageSet, rows: Ints, caches: dict[str, FeatureCache]
) -> Iterator[tuple[str, Block]]:
    """Yield each part of these images' activations, and store it a shard at a time."""
    if not len(rows):
        return
    kind = "centre crops" if backbone.is_cropped else "images"
    log.info("Computing the features of %d %s with %s", len(rows), kind, backbone.ref.name)
    with progress("Features", len(images), done=len(images) - len(rows)) as advance:
        for shard in blocks(len(rows), _IMAGES_IN_A_SHARD):
            computed: dict[str, list[Block]] = {part: [] for part in caches}
            for batch_rows, pixels in batches_of(backbone, images, rows[shard]):
                outputs = _forward(backbone, pixels)
                _check_finite(outputs["pooled"], images, batch_rows, backbone)
                for part in caches:
                    computed[part].append((batch_rows, outputs[part]))
                    yield part, computed[part][-1]
                advance(len(batch_rows))
            for part, cache in caches.items():
                cache.save(computed[part])


def batches_of(backbone: Backbone, images: ImageSet, rows: Ints) -> Iterator[tuple[Ints, Tensor]]:
    """Yield rows with their normalised pixels, decoding ahead in threads."""

    def decode(places: range) -> dict[int, Tensor]:
        return dict(zip(places, backbone.prepare(images, rows[places].tolist()), strict=True))

    batch_size = batch_size_for(backbone.device)
    with closing(prefetch(decode, len(rows), batch_size, 2, min(usable_cores(), 16))) as batches:
        for batch in batches:
            yield rows[list(batch)], torch.stack(list(batch.values())).to(backbone.device)


@torch.no_grad()
def _forward(backbone: Backbone, pixels: Tensor) -> dict[str, Floats]:
    if backbone.device.type == "cpu":  # where convolutions are much faster channels last
        pixels = pixels.contiguous(memory_format=torch.channels_last)
    with backbone.inference(), without_tf32(backbone.device):
        trunk = backbone.halves.frozen(pixels)
        final = backbone.halves.trained(trunk)
    with without_tf32(backbone.device):
        pooled = pool(backbone.model, final.float())
        layout = layout_of(backbone, (trunk if backbone.is_cut else final).float())
    return {
        "pooled": pooled.cpu().numpy(),
        "layout": to_half(layout),
        "tokens": to_half(final),
        "trunk": to_half(trunk),
    }


def layout_of(backbone: Backbone, activations: Tensor) -> Tensor:
    """Average unit-length patch features on a coarse grid, and project them to fewer channels."""
    model = backbone.model
    if activations.ndim == 3:  # (N, T, C), where class and register tokens come first
        grid = getattr(getattr(model, "patch_embed", None), "grid_size", None)
        if not grid or grid[0] * grid[1] > activations.shape[1]:
            grid = (activations.shape[1], 1)
        maps = activations[:, -grid[0] * grid[1] :].transpose(1, 2).unflatten(2, grid)
    elif getattr(model, "output_fmt", None) == "NHWC":
        maps = activations.permute(0, 3, 1, 2)
    else:
        maps = activations.reshape(*activations.shape[:2], *(activations.shape[2:] or (1, 1)))
    cells = functional.adaptive_avg_pool2d(functional.normalize(maps, dim=1).cpu(), _LAYOUT_SIDE)
    generator = torch.Generator().manual_seed(0)
    projection = torch.randn(maps.shape[1], _LAYOUT_CHANNELS, generator=generator)
    return cells.flatten(2).transpose(1, 2) @ projection  # (N, cells, channels)


def _check_finite(pooled: Floats, images: ImageSet, rows: Ints, backbone: Backbone) -> None:
    broken = rows[~np.isfinite(pooled).all(axis=1)]
    if len(broken):
        raise InputError(
            f"{backbone.ref.name} gives NaN or infinite features for {images.path(broken[0])}; "
            "start from another model"
        )
