"""The extractor interface: images in, features out."""

import copy
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from trunkhub.core.console import log
from trunkhub.core.errors import InputError
from trunkhub.core.hardware import compute_threads, usable_cores
from trunkhub.data.images import ImageLike, UnreadableImageError, load_image
from trunkhub.data.preprocessing import Preprocessing
from trunkhub.formats.model_folder import Provenance
from trunkhub_export.arrays import Floats
from trunkhub_export.head import Head
from trunkhub_export.metadata import ExportInfo, decode_head, decode_info

if TYPE_CHECKING:
    from trunkhub.data.dataset import ImageSet

BATCH_SIZE = 64
_MOST_RAW_IMAGES = 16  # in a batch, as they wait in memory at their full size
_VALUES_PER_CORE = 4 * 3 * 224 * 224  # larger passes fall out of a CPU's cache, and run slower
_VALUES_IN_A_TASK = 2 * 3 * 224 * 224  # few enough to keep the threads level to the end
_MOST_IN_A_TASK = 16
_MOST_DECODERS = 16  # more would only queue for the GIL


T = TypeVar("T")


class Extractor(ABC):
    """Computes a model's features, whatever runs it. Get one from `load_extractor`."""

    runtime: str
    """`eager`, `onnx`, `openvino`, `torchscript` or `pt2`."""
    provider: str
    """What really computes: an ONNX Runtime provider, or a PyTorch device."""
    bf16: bool = False
    """Whether what the model has in float32 is computed in bfloat16."""

    def __init__(self, info: ExportInfo, folder: Path | None) -> None:
        """For subclasses.

        Args:
            info: What the model takes and returns.
            folder: The local model folder, if any.
        """
        self._info = info
        self.folder = folder
        """The local model folder that the model is or belongs to, if any."""

    @property
    def name(self) -> str:
        """The model's name, which is never a local path."""
        return self._info.model

    @property
    def weights_hash(self) -> str:
        """The hash of the original weights, which a model shares with its exports."""
        return self._info.weights_hash

    @property
    def config_hash(self) -> str | None:
        """The hash of the original's architecture and preprocessing; None in a 0.1 export."""
        return self._info.config_hash

    @property
    def stored_variant(self) -> str:
        """The `variant` of the model or file, before any `accelerate`."""
        return self._info.variant

    @property
    def variant(self) -> str:
        """Differs whenever the same weights give other features, as in `fp16+preprocess`."""
        variant = self.stored_variant
        if not self.bf16:
            return variant
        return variant.replace("float32", "bf16") if "float32" in variant else f"{variant}+bf16"

    @property
    def preprocessing(self) -> Preprocessing:
        """How images are resized, cropped and normalised."""
        return self._info.preprocessing

    @property
    def provenance(self) -> Provenance | None:
        """How the model came to be, if trunkhub made it."""
        return self._info.provenance

    @property
    def hold_out(self) -> float:
        """The fraction of its training split that the model is known not to have trained on."""
        return self.provenance.hold_out if self.provenance else 0.0

    @property
    def on_cpu(self) -> bool:
        """Whether the CPU computes."""
        return self.provider.lower().startswith("cpu")

    @property
    def num_features(self) -> int:
        """The width D of an embedding."""
        if self._info.options.returns == "maps":
            raise InputError(
                f"this export of {self.name} returns feature maps, not one vector for each image; "
                "export it without '--returns maps', or call its outputs() method"
            )
        return next(iter(self._info.outputs.values()))

    @property
    @abstractmethod
    def head(self) -> Head | None:
        """The model's classifier, if it has one that is linear in these features."""

    def __call__(
        self, images: ImageLike | Sequence[ImageLike], *, batch_size: int = BATCH_SIZE
    ) -> Floats:
        """Compute the features of images.

        Args:
            images: Paths, file contents, PIL images or uint8 arrays, or one of them. A four-
                dimensional array is a batch of (H, W, 3) images.
            batch_size: The most images in one forward pass.

        Returns:
            float32 (N, D). One image gives N = 1.
        """
        listed = as_list(images)
        features = np.empty((len(listed), self.num_features), np.float32)
        for indices, rows in self._stream(listed.__getitem__, len(listed), batch_size, False):
            features[indices] = rows
        return features

    def stream(
        self, images: "ImageSet", *, batch_size: int = BATCH_SIZE, skip_unreadable: bool = False
    ) -> Iterator[tuple[NDArray[np.int64], Floats]]:
        """Compute features in order, decoding the next batches while one is computed.

        Args:
            images: A split of a data set.
            batch_size: The most images in one forward pass.
            skip_unreadable: Leave out, with a warning, images that cannot be decoded.

        Yields:
            The indices of a batch's images, and their features.
        """
        images = replace(images, pixel_range=images.range_for(self.preprocessing))
        return self._stream(images.image, len(images), batch_size, skip_unreadable)

    def prepare(self, image: ImageLike) -> NDArray[Any]:
        """Decode and preprocess one image, which needs no model and so suits any thread.

        Args:
            image: A path, a file's contents, a PIL image or a uint8 array.

        Returns:
            An input for `run_prepared`.
        """
        if self._info.options.preprocess:
            return np.asarray(load_image(image, pixel_range=self.preprocessing.pixel_range))
        return self.preprocessing([image])[0]

    def run_prepared(self, inputs: Iterable[NDArray[Any]]) -> Floats:
        """Compute the features of prepared images, in passes of a size that suits the device.

        Args:
            inputs: One or more results of `prepare`.

        Returns:
            float32 (N, D).
        """
        runs = []
        for _, group in groupby(inputs, np.shape):  # a graph that preprocesses sees several shapes
            same = list(group)
            fitting = max(1, _VALUES_PER_CORE * usable_cores() // same[0].size)
            size = fitting if self.on_cpu else len(same)
            runs += [self.run(np.stack(same[i : i + size])) for i in range(0, len(same), size)]
        return np.concatenate(runs)

    def run(self, batch: NDArray[Any]) -> Floats:
        """Compute the features of a prepared batch.

        Args:
            batch: Normalised float32 (N, 3, H, W), or uint8 (N, H, W, 3) for an export that has its
                preprocessing inside.

        Returns:
            float32 (N, D).
        """
        width = self.num_features
        if np.shape(batch)[:1] == (0,):
            return np.empty((0, width), np.float32)
        return next(iter(self.outputs(batch).values()))

    def outputs(self, batch: NDArray[Any]) -> dict[str, Floats]:
        """Compute every output of a prepared batch, as feature maps need.

        Args:
            batch: As for `run`.

        Returns:
            The outputs by name.
        """
        self._check_batch(batch)
        return dict(zip(self._info.outputs, self._forward(batch), strict=True))

    def with_preprocessing(self, preprocessing: Preprocessing) -> Self:
        """Prepare images another way.

        Args:
            preprocessing: The new settings.

        Returns:
            An extractor that shares this one's runtime.
        """
        if preprocessing == self.preprocessing:
            return self
        # The pixel range belongs to decoding, which no export has inside.
        resizing = preprocessing.model_copy(update={"pixel_range": self.preprocessing.pixel_range})
        if self._info.options.preprocess and resizing != self.preprocessing:
            raise InputError(
                f"this export of {self.name} has its preprocessing inside, where it cannot be "
                "changed; use the model, or an export made without --preprocess"
            )
        other = copy.copy(self)
        other._info = self._info.model_copy(update={"preprocessing": preprocessing})
        return other

    def single_threaded(self, count: int) -> "Extractor | None":
        """Get a twin that computes on the calling thread, for each core to run its own images on.

        Args:
            count: How many images there are to compute.

        Returns:
            The twin, or None if it would be no faster than sharing each image among the cores.
        """
        return None

    def __repr__(self) -> str:
        return f"<Extractor {self.name}: {self.variant}, {self.runtime} on {self.provider}>"

    @abstractmethod
    def _forward(self, batch: NDArray[Any]) -> list[Floats]:
        """Compute every output of a checked batch."""

    def _check_batch(self, batch: NDArray[Any]) -> None:
        options = self._info.options
        sides = ("H", "W") if options.dynamic_size else self.preprocessing.input_size[1:]
        dtype = "uint8" if options.preprocess else "float32"
        shape = ("N", "H", "W", 3) if options.preprocess else ("N", 3, *sides)
        if not isinstance(batch, np.ndarray):
            raise InputError(f"a batch is a NumPy array, not a {type(batch).__name__}")
        fits = batch.ndim == 4 and all(
            have == want or (isinstance(want, str) and have > 0)
            for have, want in zip(batch.shape, shape, strict=True)
        )
        if batch.dtype != dtype or not fits:
            raise InputError(
                f"{self.name} takes {dtype} of shape ({', '.join(map(str, shape))}), not "
                f"{batch.dtype} of shape {batch.shape}; call the extractor itself on raw images"
            )

    def _stream(
        self, fetch: Callable[[int], ImageLike], count: int, batch_size: int, skip_unreadable: bool
    ) -> Iterator[tuple[NDArray[np.int64], Floats]]:
        if batch_size < 1:
            raise InputError(f"the batch size must be at least 1, not {batch_size}")
        if self._info.options.preprocess:
            batch_size = min(batch_size, _MOST_RAW_IMAGES)
        solo = self.single_threaded(count)
        threads = compute_threads() if solo else min(usable_cores(), _MOST_DECODERS)

        def work(indices: range) -> dict[int, NDArray[Any]]:
            inputs = self._prepare(fetch, indices, skip_unreadable)
            if solo is None or not inputs:
                return inputs
            return dict(zip(inputs, solo.run_prepared(inputs.values()), strict=True))

        task_size = min(
            _MOST_IN_A_TASK, max(1, _VALUES_IN_A_TASK // prod(self.preprocessing.input_size))
        )
        with closing(prefetch(work, count, batch_size, task_size, threads)) as batches:
            for ready in batches:
                rows = np.stack(list(ready.values())) if solo else self.run_prepared(ready.values())
                yield np.fromiter(ready, np.int64), rows

    def _prepare(
        self, fetch: Callable[[int], ImageLike], indices: range, skip_unreadable: bool
    ) -> dict[int, NDArray[Any]]:
        inputs = {}
        for index in indices:
            try:
                inputs[index] = self.prepare(fetch(index))
            except UnreadableImageError as error:
                if not skip_unreadable:
                    raise
                log.warning("%s; skipped", error)
        return inputs


class FileExtractor(Extractor):
    """An extractor that an exported file's metadata describes."""

    def __init__(self, path: Path, entries: Mapping[str, str], folder: Path | None) -> None:
        super().__init__(decode_info(entries, path), folder)
        self.path = path
        self._entries = entries

    @cached_property
    def head(self) -> Head | None:
        return decode_head(self._entries, self._info, self.path)


def as_list(images: Any) -> list[ImageLike]:
    if isinstance(images, np.ndarray) and images.ndim != 4:
        return [images]
    if isinstance(images, str | bytes | Image.Image) or hasattr(images, "__fspath__"):
        return [images]
    return list(images)


def prefetch(
    work: Callable[[range], dict[int, T]], count: int, batch_size: int, task_size: int, threads: int
) -> Generator[dict[int, T], None, None]:
    """Yield, in order, what `work` makes of each batch of the indices below `count`.

    `work` gets `task_size` indices at a time and may leave some out. One batch is prepared ahead,
    or as many as keep the threads busy, so memory stays constant. Pillow and both runtimes release
    the GIL.
    """
    pending: deque[list[Future[dict[int, T]]]] = deque()
    starts = iter(range(0, count, batch_size))
    pool = ThreadPoolExecutor(threads, thread_name_prefix="prefetch")

    def submit_next() -> None:
        if (start := next(starts, None)) is not None:
            batch = range(start, min(start + batch_size, count))
            firsts = range(0, len(batch), task_size)
            pending.append([pool.submit(work, batch[i : i + task_size]) for i in firsts])

    try:
        for _ in range(max(1, threads * min(task_size, batch_size) // batch_size)):
            submit_next()
        while pending:
            submit_next()
            if ready := {
                i: item for task in pending.popleft() for i, item in task.result().items()
            }:
                yield ready
    finally:
        pool.shutdown(cancel_futures=True)
