"""Running a timm model through an ONNX graph that is made on first use, and never kept."""

import weakref
from contextlib import ExitStack
from functools import cached_property
from typing import Any

import torch
from numpy.typing import NDArray

from trunkhub.core.cache import cache_folder
from trunkhub.core.console import log
from trunkhub.core.files import draft
from trunkhub.data.resolver import bundled_sample, open_data
from trunkhub_export.arrays import Floats
from trunkhub_export.errors import ExportError
from trunkhub_export.metadata import GraphOptions
from trunkhub_export.running.backends.eager import EagerExtractor
from trunkhub_export.running.backends.onnx_runtime import OnnxExtractor
from trunkhub_export.running.backends.openvino_runtime import OpenVinoExtractor
from trunkhub_export.running.extractor import Extractor
from trunkhub_export.running.similarity import cosines
from trunkhub_export.writing.files import write
from trunkhub_export.writing.graphs import TRACED_BATCH, Graph

_SANE_COSINE = 0.99  # tells a wrong graph from a rounded one


class TracedExtractor(EagerExtractor):
    """Keeps the timm model, and shares cached features with its float32 export."""

    def __init__(self, eager: EagerExtractor, runtime: str, *, bf16: bool) -> None:
        vars(self).update(vars(eager))
        self._info = self._info.model_copy(update={"options": GraphOptions()})
        self.runtime, self.bf16 = runtime, bf16

    @cached_property
    def _export(self) -> Extractor:
        log.info("Preparing %s for the runtime %s", self.name, self.runtime)
        scratch = ExitStack()
        weakref.finalize(self, scratch.close)
        path = scratch.enter_context(draft(cache_folder("features"), ".onnx"))
        example = torch.zeros(TRACED_BATCH, *self.preprocessing.input_size)
        write(Graph(self.embedder.eval(), self._info, None, example, ()), path, None, 0)
        export: Extractor = (
            OpenVinoExtractor(path, None, bf16=self.bf16)
            if self.runtime == "openvino"
            else OnnxExtractor(path, None, "cpu")
        )
        batch = self.preprocessing(
            [open_data(bundled_sample()).images.image(row) for row in range(3)]
        )
        cosine = cosines(super()._forward(batch)[0], export.run(batch)).min()
        if not cosine >= _SANE_COSINE:
            raise ExportError(
                f"{self.name} keeps a cosine of only {cosine:.3f} in the runtime {self.runtime}; "
                "drop --runtime"
            )
        return export

    def single_threaded(self, count: int) -> Extractor | None:
        return self._export.single_threaded(count)

    def _forward(self, batch: NDArray[Any]) -> list[Floats]:
        return self._export._forward(batch)
