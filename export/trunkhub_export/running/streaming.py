"""Sharing the decoding and the forward passes of many images among threads."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from math import prod
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from trunkhub.core.console import log
from trunkhub.core.errors import InputError
from trunkhub.core.hardware import compute_threads, usable_cores
from trunkhub.data.images import ImageLike, UnreadableImageError
from trunkhub_export.arrays import Floats
from trunkhub_export.metadata import ExportInfo
from trunkhub_export.running.prefetch import prefetch

_MOST_RAW_IMAGES = 16  # in a batch, as they wait in memory at their full size
_VALUES_IN_A_TASK = 2 * 3 * 224 * 224  # few enough to keep the threads level to the end
_MOST_IN_A_TASK = 16
_MOST_DECODERS = 16  # more would only queue for the GIL
_IMAGES_PER_THREAD = 8  # below this, sharing each image among the cores answers sooner


class _Extractor(Protocol):
    """The part of `Extractor` that a stream uses."""

    info: ExportInfo

    def prepare(self, image: ImageLike) -> NDArray[Any]: ...

    def run_prepared(self, inputs: Iterable[NDArray[Any]]) -> Floats: ...

    def single_threaded(self) -> "_Extractor | None": ...


def stream_features(
    extractor: _Extractor,
    image_at: Callable[[int], ImageLike],
    count: int,
    batch_size: int,
    *,
    skip_unreadable: bool,
) -> Iterator[tuple[NDArray[np.int64], Floats]]:
    """Yield each batch's indices and features, in order. `image_at` gives an image by its index."""
    if batch_size < 1:
        raise InputError(f"the batch size must be at least 1, not {batch_size}")
    if extractor.info.options.preprocess:
        batch_size = min(batch_size, _MOST_RAW_IMAGES)
    task_size = _VALUES_IN_A_TASK // prod(extractor.info.preprocessing.input_size)
    task_size = min(max(1, task_size), _MOST_IN_A_TASK)

    # Either each thread decodes and computes images of its own, or the threads only decode
    # and all cores share each forward pass.
    has_many_images = count >= _IMAGES_PER_THREAD * compute_threads()
    per_thread = extractor.single_threaded() if has_many_images else None
    threads = compute_threads() if per_thread else min(usable_cores(), _MOST_DECODERS)

    def work(indices: range) -> dict[int, NDArray[Any]]:
        inputs = _prepare_readable(extractor, image_at, indices, skip_unreadable)
        if per_thread is None or not inputs:
            return inputs
        return dict(zip(inputs, per_thread.run_prepared(inputs.values()), strict=True))

    with closing(prefetch(work, count, batch_size, task_size, threads)) as batches:
        for batch in batches:
            arrays = list(batch.values())
            features = np.stack(arrays) if per_thread else extractor.run_prepared(arrays)
            yield np.fromiter(batch, np.int64), features


def _prepare_readable(
    extractor: _Extractor,
    image_at: Callable[[int], ImageLike],
    indices: range,
    skip_unreadable: bool,
) -> dict[int, NDArray[Any]]:
    inputs = {}
    for index in indices:
        try:
            inputs[index] = extractor.prepare(image_at(index))
        except UnreadableImageError as error:
            if not skip_unreadable:
                raise
            log.warning("%s; skipped", error)
    return inputs
