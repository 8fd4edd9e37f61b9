"""From files to embeddings: requests that are waiting share a batch, and none waits for one."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from math import prod
from typing import Any, NamedTuple

import numpy as np
from fastapi import HTTPException
from numpy.typing import NDArray
from PIL import Image

from trunkhub.core.errors import TrunkhubError
from trunkhub.core.hardware import compute_threads, usable_cores
from trunkhub.data.images import UnreadableImageError, decoding, load_image, open_image
from trunkhub_export.arrays import Floats
from trunkhub_export.running.extractor import Extractor

MOST_IMAGES = 64
"""In a request, and in a batch."""

_VALUES_IN_A_LANE = 2 * 3 * 224 * 224  # a larger batch is no faster on one core, and answers later
STUCK_SECONDS = 120
"""A model that has been on one batch for so long is not healthy."""


class _Job(NamedTuple):
    pixels: NDArray[Any]
    embedding: asyncio.Future[Floats]


class Batcher:
    """Runs one model for all requests. Use it from the event loop's thread.

    Where the runtime can, each core is a lane that computes batches of its own, which gives the
    most images a second. An image that finds the model idle is shared among all cores.
    """

    def __init__(
        self, extractor: Extractor, most_pixels: float, on_batch: Callable[[int], None]
    ) -> None:
        self.extractor = extractor
        self._most_pixels = most_pixels
        self._on_batch = on_batch

        # An export that preprocesses takes whole photos, so only one may be decoded at a time.
        takes_photos = extractor.variant_fields.preprocess
        self._decoded = asyncio.Semaphore(1 if takes_photos else 2 * MOST_IMAGES)

        self._single_threaded = None if takes_photos else extractor.single_threaded()
        self._lanes = 1
        self._batch_size = MOST_IMAGES
        if self._single_threaded:
            self._lanes = compute_threads()
            fitting = _VALUES_IN_A_LANE // prod(extractor.preprocessing.input_size)
            self._batch_size = min(max(1, fitting), MOST_IMAGES)

        self._decoders = ThreadPoolExecutor(1 if takes_photos else usable_cores(), "decode")
        self._workers = ThreadPoolExecutor(self._lanes, "model")
        self._waiting: deque[_Job] = deque()
        self._running: dict[asyncio.Task[None], float] = {}  # each batch, and when it began
        self._images_in_progress = 0
        self._has_failed = False

    async def embed(self, files: Sequence[tuple[str, bytes]]) -> Floats:
        """Embed named files. A bad one fails its own request before it can join a batch."""
        if not 0 < len(files) <= MOST_IMAGES:
            status = 413 if files else 422
            raise HTTPException(status, f"send 1 to {MOST_IMAGES} images in a request")
        failures: list[Exception] = []
        embeddings: dict[int, Floats] = {}

        async def embed_one(index: int) -> None:
            # Nothing is cancelled, because a thread would go on with memory that is not counted.
            async with self._decoded:
                try:
                    if not failures:
                        pixels = await self._decode(*files[index])
                        embeddings[index] = await self._compute(pixels)
                except Exception as error:
                    failures.append(error)

        self._images_in_progress += len(files)
        try:
            await asyncio.gather(*map(embed_one, range(len(files))))
            if failures:
                raise failures[0]
        finally:
            self._images_in_progress -= len(files)
            failures.clear()  # their tracebacks lead back here, and would keep the files
        return np.stack([embeddings[index] for index in range(len(files))])

    async def find_problem(self) -> str | None:
        """Say why the model cannot answer. After a failure it is tried again, on a blank image."""
        oldest = min(self._running.values(), default=time.monotonic())
        if time.monotonic() - oldest > STUCK_SECONDS:
            return f"the model has not finished a batch within {STUCK_SECONDS} seconds"
        if self._has_failed:
            try:
                await self._compute(self.extractor.prepare(Image.new("RGB", (64, 64))))
            except Exception:
                return "the model fails; the service's log has the cause"
        return None

    async def _decode(self, name: str, contents: bytes) -> NDArray[Any]:
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._decoders, self._prepare, name, contents)

    async def _compute(self, pixels: NDArray[Any]) -> Floats:
        embedding: asyncio.Future[Floats] = asyncio.get_running_loop().create_future()
        self._waiting.append(_Job(pixels, embedding))
        self._fill_lanes()
        return await embedding

    def _fill_lanes(self) -> None:
        while self._waiting and len(self._running) < self._lanes:
            count = min(len(self._waiting), self._batch_size)
            jobs = [self._waiting.popleft() for _ in range(count)]
            task = asyncio.create_task(self._run(jobs))
            self._running[task] = time.monotonic()
            task.add_done_callback(self._free_lane)

    def _free_lane(self, task: asyncio.Task[None]) -> None:
        del self._running[task]
        self._fill_lanes()

    async def _run(self, jobs: list[_Job]) -> None:
        self._on_batch(len(jobs))
        model = self.extractor
        if self._single_threaded and self._images_in_progress >= self._lanes:
            model = self._single_threaded  # as every core has an image of its own
        inputs = [job.pixels for job in jobs]
        loop = asyncio.get_running_loop()
        try:
            rows = await loop.run_in_executor(self._workers, model.run_prepared, inputs)
            if not np.isfinite(rows).all():
                raise TrunkhubError(f"{model.name} gave NaN or infinite features")
        except Exception as error:  # these requests fail, and the service goes on
            self._has_failed = True
            for job in jobs:
                if not job.embedding.done():
                    job.embedding.set_exception(error)
        else:
            self._has_failed = False
            for job, row in zip(jobs, rows, strict=True):
                if not job.embedding.done():
                    job.embedding.set_result(row)

    def _prepare(self, name: str, contents: bytes) -> NDArray[Any]:
        try:
            with decoding(name):
                image = open_image(contents)  # its header alone
            if image.width * image.height > self._most_pixels:
                limit = f"{self._most_pixels / 1e6:g} megapixels"
                raise HTTPException(413, f"{name} has more than {limit}")
            pixel_range = self.extractor.preprocessing.pixel_range
            return self.extractor.prepare(load_image(image, name=name, pixel_range=pixel_range))
        except UnreadableImageError as error:
            is_too_large = isinstance(error.__cause__, Image.DecompressionBombError)
            raise HTTPException(413 if is_too_large else 422, str(error)) from error
