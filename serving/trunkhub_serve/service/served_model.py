"""What the routes ask of the model or gallery. All that can block runs on other threads."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trunkhub.core.errors import InputError
from trunkhub_export.arrays import Floats
from trunkhub_export.running.classes import class_names
from trunkhub_export.running.extractor import Extractor
from trunkhub_serve.answers import Predictions, SearchResults
from trunkhub_serve.gallery.reading import Gallery
from trunkhub_serve.options import ServeOptions
from trunkhub_serve.predictor import Predictor, load_predictor
from trunkhub_serve.service.batching import Batcher
from trunkhub_serve.service.metrics import Metrics
from trunkhub_serve.service.schemas import ModelDescription


class ImageFile(NamedTuple):
    name: str | None
    contents: bytes


class ServedModel:
    def __init__(
        self, source: Extractor | Gallery, options: ServeOptions, metrics: Metrics
    ) -> None:
        self._source = source
        self._options = options
        self._metrics = metrics
        if source.head:
            self._predictor = load_predictor(source, threshold=options["threshold"])
        else:
            self._predictor = Predictor(source, options["threshold"])
        self._predictor.extractor.num_features  # noqa: B018  # refuses an export of feature maps
        self._batcher = self._new_batcher(self._predictor.extractor)
        self._swapping = asyncio.Lock()

    async def embed(self, files: Sequence[ImageFile]) -> tuple[Floats, Extractor]:
        """Return the embeddings, and the model that computed them."""
        batcher = await self._current_batcher()
        named = [(file.name or "the image", file.contents) for file in files]
        return await batcher.embed(named), batcher.extractor

    async def predict(
        self, files: Sequence[ImageFile], top: int, threshold: float | None
    ) -> Predictions:
        embeddings, extractor = await self.embed(files)
        return await asyncio.to_thread(
            self._predictor.from_embeddings,
            embeddings,
            [file.name for file in files],
            top=top,
            threshold=threshold,
            extractor=extractor,
        )

    async def search(self, files: Sequence[ImageFile], top: int) -> SearchResults:
        if not isinstance(self._source, Gallery):
            raise InputError("this service has no gallery to search; serve a gallery's folder")
        embeddings, extractor = await self.embed(files)
        names = [file.name for file in files]
        return await asyncio.to_thread(
            self._source.search_embeddings, embeddings, names, top=top, extractor=extractor
        )

    async def describe(self) -> ModelDescription:
        return await asyncio.to_thread(self._describe)

    async def find_problem(self) -> str | None:
        """Say why the model cannot answer. A gallery that cannot answer raises its error."""
        batcher = await self._current_batcher()
        if isinstance(self._source, Gallery):
            # A search for no images still loads and checks all the vectors.
            nothing = np.empty((0, batcher.extractor.num_features), np.float32)
            await asyncio.to_thread(self._source.search_embeddings, nothing, [])
        return await batcher.find_problem()

    def _describe(self) -> ModelDescription:
        source = self._source
        extractor = self._predictor.extractor
        head = source.head_for(extractor) if isinstance(source, Gallery) else source.head
        threshold = self._options["threshold"]
        if threshold is None and head:
            threshold = head.threshold
        return ModelDescription(
            name=extractor.name,
            weights_hash=extractor.weights_hash,
            dimensions=extractor.num_features,
            classes=list(class_names(head)) if head else [],
            scoring=head.scoring if head else None,
            threshold=threshold,
            decision=head.decision.goal if head and head.decision else None,
            gallery_images=source.info().images if isinstance(source, Gallery) else None,
        )

    async def _current_batcher(self) -> Batcher:
        """A gallery that is replaced may bring another model. Requests finish on their own."""
        if isinstance(self._source, Gallery):
            extractor = await asyncio.to_thread(lambda: self._predictor.extractor)
            async with self._swapping:
                if extractor is not self._batcher.extractor:
                    self._batcher = await asyncio.to_thread(self._new_batcher, extractor)
        return self._batcher

    def _new_batcher(self, extractor: Extractor) -> Batcher:
        most_pixels = self._options["max_megapixels"] * 1e6
        return Batcher(extractor, most_pixels, self._metrics.batch_size.observe)
