"""From files to embeddings: requests that are waiting share a batch, and none waits for one."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from fastapi import HTTPException
from numpy.typing import NDArray
from PIL import Image

from trunkhub.data.images import UnreadableImageError, decoding, load_image, open_image
from trunkhub.hardware import usable_cores
from trunkhub_export.arrays import Floats
from trunkhub_export.extractors.base import Extractor

MOST_IMAGES = 64
"""In a request, and in a batch."""


class Batcher:
    def __init__(
        self, extractor: Extractor, most_pixels: float, on_batch: Callable[[int], None]
    ) -> None:
        self._extractor, self._most_pixels, self._on_batch = extractor, most_pixels, on_batch
        self._decoders = ThreadPoolExecutor(usable_cores(), "decode")
        self._model = ThreadPoolExecutor(1, "model")
        self._waiting: asyncio.Queue[tuple[NDArray[Any], asyncio.Future[Floats]]] = asyncio.Queue()

    async def embed(self, files: Sequence[tuple[str, bytes]]) -> Floats:
        """Embed named files. A bad one fails its own request before it can join a batch."""
        if not 0 < len(files) <= MOST_IMAGES:
            raise HTTPException(
                413 if files else 422, f"send 1 to {MOST_IMAGES} images in a request"
            )
        loop = asyncio.get_running_loop()
        inputs = await loop.run_in_executor(
            self._decoders, lambda: [self._prepare(*f) for f in files]
        )
        answers = [loop.create_future() for _ in inputs]
        for job in zip(inputs, answers, strict=True):
            self._waiting.put_nowait(job)
        return np.stack(await asyncio.gather(*answers))

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            jobs = [await self._waiting.get()]
            while len(jobs) < MOST_IMAGES and not self._waiting.empty():
                jobs.append(self._waiting.get_nowait())
            inputs, answers = zip(*jobs, strict=True)
            self._on_batch(len(jobs))
            try:
                rows = await loop.run_in_executor(self._model, self._extractor.run_prepared, inputs)
            except Exception as error:  # these requests fail, and the service goes on
                for answer in (answer for answer in answers if not answer.done()):
                    answer.set_exception(error)
            else:
                for answer, row in zip(answers, rows, strict=True):
                    if not answer.done():
                        answer.set_result(row)

    def _prepare(self, name: str, contents: bytes) -> NDArray[Any]:
        too_large = HTTPException(
            413, f"{name} has more than {self._most_pixels / 1e6:g} megapixels"
        )
        try:
            with decoding(name):
                image = open_image(contents)  # its header alone
            if image.width * image.height > self._most_pixels:
                raise too_large
            return self._extractor.prepare(
                load_image(image, name=name, pixel_range=self._extractor.preprocessing.pixel_range)
            )
        except UnreadableImageError as error:
            if isinstance(error.__cause__, Image.DecompressionBombError):
                raise too_large from error
            raise HTTPException(422, str(error)) from error
