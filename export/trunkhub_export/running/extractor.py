"""The extractor: images in, features out, whichever runtime computes them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from trunkhub.core.errors import InputError, as_option
from trunkhub.core.hardware import compute_threads, usable_cores
from trunkhub.data.images import ImageLike, load_image
from trunkhub.data.preprocessing import Preprocessing
from trunkhub.formats.identity import ModelIdentity
from trunkhub.formats.model_folder import Provenance
from trunkhub_export.arrays import Floats, blocks
from trunkhub_export.head import Head
from trunkhub_export.metadata import ExportInfo, decode_head, decode_info
from trunkhub_export.running.backends.base import BATCH_SIZE, Backend, FileBackend
from trunkhub_export.running.streaming import stream_features
from trunkhub_export.variant import Variant

if TYPE_CHECKING:
    from torch import nn

    from trunkhub.data.dataset import ImageSet
    from trunkhub_export.running.backends.eager import EagerBackend

_VALUES_PER_CORE = 4 * 3 * 224 * 224  # larger passes fall out of a CPU's cache, and run slower


class Extractor:
    """Computes a model's features, whatever runs it. Get one from `load_extractor`."""

    def __init__(
        self,
        info: ExportInfo,
        backend: Backend,
        load_head: Callable[[], Head | None],
        folder: Path | None = None,
    ) -> None:
        """Join the description of a model with a runtime.

        Args:
            info: What the model is, takes and returns.
            backend: What runs its network.
            load_head: Returns its classifier. It is called once, when that is first needed.
            folder: The local model folder, if any.
        """
        self.info = info
        """What the model is, takes and returns."""
        self.backend = backend
        """What runs the network."""
        self.folder = folder
        """The local model folder that the model is or belongs to, if any."""
        self._load_head = cache(load_head)

    # Which model this is

    @property
    def name(self) -> str:
        """The model's name, which is never a local path."""
        return self.info.model

    @property
    def identity(self) -> ModelIdentity:
        """The two hashes that a model shares with its exports and results."""
        return self.info.identity

    @property
    def weights_hash(self) -> str:
        """The hash of the original weights, which a model shares with its exports."""
        return self.info.weights_hash

    @property
    def config_hash(self) -> str | None:
        """The hash of the original's architecture and preprocessing; None in a 0.1 export."""
        return self.info.config_hash

    @property
    def preprocessing(self) -> Preprocessing:
        """How images are resized, cropped and normalised."""
        return self.info.preprocessing

    @property
    def provenance(self) -> Provenance | None:
        """How the model came to be, if trunkhub made it."""
        return self.info.provenance

    @property
    def hold_out(self) -> float:
        """The fraction of its training split that the model is known not to have trained on."""
        return self.provenance.hold_out if self.provenance else 0.0

    @property
    def num_features(self) -> int:
        """The width D of an embedding."""
        if self.info.options.returns == "maps":
            raise InputError(
                f"this export of {self.name} returns feature maps, not one vector for each image; "
                f"export it without {as_option('returns', 'maps')}, or call its outputs() method"
            )
        return self.info.num_features

    @property
    def head(self) -> Head | None:
        """The model's classifier, if it has one that is linear in these features."""
        return self._load_head()

    # How it runs

    @property
    def runtime(self) -> str:
        """`eager`, `onnx`, `openvino`, `torchscript` or `pt2`."""
        return self.backend.runtime

    @property
    def provider(self) -> str:
        """What really computes: an ONNX Runtime provider, or a PyTorch device."""
        return self.backend.provider

    @property
    def on_cpu(self) -> bool:
        """Whether the CPU computes."""
        return self.backend.on_cpu

    @property
    def bf16(self) -> bool:
        """Whether what the model has in float32 is computed in bfloat16."""
        return self.backend.bf16

    @property
    def variant_fields(self) -> Variant:
        """The `variant` as typed fields, such as `precision` and `preprocess`."""
        return replace(self.info.variant, bf16=self.bf16, tensorrt=self.backend.tensorrt)

    @property
    def variant(self) -> str:
        """Differs whenever the same weights give other features, as in `fp16+preprocess`."""
        return str(self.variant_fields)

    @property
    def stored_variant(self) -> str:
        """The `variant` of the model or file, before any `accelerate`."""
        return str(self.info.variant)

    @property
    def file(self) -> Path | None:
        """The exported file, if that is what was loaded."""
        return self.backend.path if isinstance(self.backend, FileBackend) else None

    @property
    def module(self) -> "nn.Module":
        """The timm model, when it runs eagerly."""
        return self._eager_backend().module

    @property
    def embedder(self) -> "nn.Module":
        """The module from normalised images to embeddings, when the model runs eagerly."""
        return self._eager_backend().embedder

    # Computing features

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
        batches = stream_features(
            self, listed.__getitem__, len(listed), batch_size, skip_unreadable=False
        )
        for indices, rows in batches:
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
        return stream_features(
            self, images.image, len(images), batch_size, skip_unreadable=skip_unreadable
        )

    def prepare(self, image: ImageLike) -> NDArray[Any]:
        """Decode and preprocess one image, which needs no model and so suits any thread.

        Args:
            image: A path, a file's contents, a PIL image or a uint8 array.

        Returns:
            An input for `run_prepared`.
        """
        if self.info.options.preprocess:
            return np.asarray(load_image(image, pixel_range=self.preprocessing.pixel_range))
        return self.preprocessing([image])[0]

    def run_prepared(self, inputs: Iterable[NDArray[Any]]) -> Floats:
        """Compute the features of prepared images, in passes of a size that suits the device.

        Args:
            inputs: One or more results of `prepare`.

        Returns:
            float32 (N, D).
        """
        features = []
        # A graph that preprocesses gets images of several shapes, and a pass holds only one.
        for _, group in groupby(inputs, np.shape):
            same_shape = list(group)
            pass_size = len(same_shape)
            if self.on_cpu:
                pass_size = _VALUES_PER_CORE * usable_cores() // same_shape[0].size
            for part in blocks(len(same_shape), pass_size):
                features.append(self.run(np.stack(same_shape[part])))
        return np.concatenate(features)

    def run(self, batch: NDArray[Any]) -> Floats:
        """Compute the features of a prepared batch.

        Args:
            batch: Normalised float32 (N, 3, H, W), or uint8 (N, H, W, 3) for an export that has its
                preprocessing inside.

        Returns:
            float32 (N, D).
        """
        width = self.num_features
        is_empty = np.shape(batch)[:1] == (0,)
        if is_empty:
            return np.empty((0, width), np.float32)
        features, *_ = self.outputs(batch).values()
        return features

    def outputs(self, batch: NDArray[Any]) -> dict[str, Floats]:
        """Compute every output of a prepared batch, as feature maps need.

        Args:
            batch: As for `run`.

        Returns:
            The outputs by name.
        """
        self._check_batch(batch)
        return dict(zip(self.info.outputs, self.backend.run(batch), strict=True))

    # Extractors that differ in one part, and share the others

    def with_preprocessing(self, preprocessing: Preprocessing) -> "Extractor":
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
        if self.info.options.preprocess and resizing != self.preprocessing:
            raise InputError(
                f"this export of {self.name} has its preprocessing inside, where it cannot be "
                f"changed; use the model, or an export made without {as_option('preprocess')}"
            )
        info = self.info.model_copy(update={"preprocessing": preprocessing})
        return Extractor(info, self.backend, self._load_head, self.folder)

    def with_head(self, head: Head | None) -> "Extractor":
        """Classify the same features another way.

        Args:
            head: The new classifier.

        Returns:
            An extractor that shares this one's runtime.
        """
        return Extractor(self.info, self.backend, lambda: head, self.folder)

    def with_backend(self, backend: Backend) -> "Extractor":
        """Run the same model another way. `accelerate` makes the backend, and then calls this.

        Args:
            backend: What computes the same network.

        Returns:
            An extractor that shares this one's classifier.
        """
        return Extractor(self.info, backend, self._load_head, self.folder)

    def single_threaded(self) -> "Extractor | None":
        """Compute on the calling thread alone, so that each core can run images of its own.

        With many images that is faster, as no core waits for another or for a decoder.

        Returns:
            Such an extractor, or None on one core, on a GPU, or in a runtime that has no such way.
        """
        if not self.on_cpu or compute_threads() == 1:
            return None
        backend = self.backend.single_threaded()
        return None if backend is None else self.with_backend(backend)

    def __repr__(self) -> str:
        return f"<Extractor {self.name}: {self.variant}, {self.runtime} on {self.provider}>"

    def _eager_backend(self) -> "EagerBackend":
        if self.runtime != "eager":
            raise AttributeError(f"{self.name} has no module in the runtime {self.runtime}")
        return cast("EagerBackend", self.backend)

    def _check_batch(self, batch: NDArray[Any]) -> None:
        if not isinstance(batch, np.ndarray):
            raise InputError(f"a batch is a NumPy array, not a {type(batch).__name__}")

        # A letter stands for an axis of any length.
        shape: tuple[int | str, ...]
        dtype = "uint8" if self.info.options.preprocess else "float32"
        if self.info.options.preprocess:
            shape = ("N", "H", "W", 3)
        elif self.info.options.dynamic_size:
            shape = ("N", 3, "H", "W")
        else:
            shape = ("N", *self.preprocessing.input_size)
        has_shape = batch.ndim == 4 and all(
            length > 0 if isinstance(wanted, str) else length == wanted
            for length, wanted in zip(batch.shape, shape, strict=True)
        )
        if batch.dtype != dtype or not has_shape:
            raise InputError(
                f"{self.name} takes {dtype} of shape ({', '.join(map(str, shape))}), not "
                f"{batch.dtype} of shape {batch.shape}; call the extractor itself on raw images"
            )


def extractor_of_file(backend: FileBackend, folder: Path | None = None) -> Extractor:
    """Return the extractor that an exported file's metadata describes."""
    info = decode_info(backend.metadata, backend.path)
    return Extractor(
        info, backend, lambda: decode_head(backend.metadata, info, backend.path), folder
    )


def as_list(images: Any) -> list[ImageLike]:
    """Take one image or several, and return a list of them."""
    if isinstance(images, np.ndarray) and images.ndim != 4:
        return [images]
    if isinstance(images, str | bytes | Image.Image) or hasattr(images, "__fspath__"):
        return [images]
    return list(images)
