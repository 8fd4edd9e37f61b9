"""Running a timm model through an ONNX graph that is written on first use, and never kept."""

import weakref
from contextlib import ExitStack
from functools import cached_property
from typing import Any

import torch
from numpy.typing import NDArray

from trunkhub.core.cache import cache_folder
from trunkhub.core.console import log
from trunkhub.core.errors import as_option
from trunkhub.core.files import draft
from trunkhub.data.resolver import bundled_sample, open_data
from trunkhub_export.arrays import Floats
from trunkhub_export.errors import ExportError
from trunkhub_export.metadata import GraphOptions
from trunkhub_export.running.backends.base import Backend
from trunkhub_export.running.backends.onnx_runtime import open_onnx
from trunkhub_export.running.backends.openvino_runtime import OpenVinoBackend
from trunkhub_export.running.extractor import Extractor
from trunkhub_export.running.similarity import cosines
from trunkhub_export.writing.files import write_file
from trunkhub_export.writing.graphs import TRACED_BATCH, Graph

_SANE_COSINE = 0.99  # tells a wrong graph from a rounded one


def traced(eager: Extractor, runtime: str, *, bf16: bool) -> Extractor:
    """Move a model to another runtime. It then shares cached features with its float32 export."""
    backend = TracedBackend(eager, runtime, bf16=bf16)
    return Extractor(backend.info, backend, lambda: eager.head, eager.folder)


class TracedBackend(Backend):
    """It writes nothing until a batch comes, so a job whose features are cached costs no export."""

    def __init__(self, eager: Extractor, runtime: str, *, bf16: bool) -> None:
        self.runtime = runtime
        self.provider = eager.provider
        self.bf16 = bf16
        # Unlike the eager model, the graph takes images of one size only.
        self.info = eager.info.model_copy(update={"options": GraphOptions()})
        self._eager = eager

    def run(self, batch: NDArray[Any]) -> list[Floats]:
        return self._exported.run(batch)

    def single_threaded(self) -> Backend | None:
        return self._exported.single_threaded()

    @cached_property
    def _exported(self) -> Backend:
        log.info("Preparing %s for the runtime %s", self.info.model, self.runtime)
        scratch = ExitStack()
        weakref.finalize(self, scratch.close)  # the file lives as long as this backend
        path = scratch.enter_context(draft(cache_folder("features"), ".onnx"))
        example = torch.zeros(TRACED_BATCH, *self.info.preprocessing.input_size)
        write_file(Graph(self._eager.embedder.eval(), self.info, None, example), path)

        backend: Backend
        if self.runtime == "openvino":
            backend = OpenVinoBackend(path, bf16=self.bf16)
        else:
            backend = open_onnx(path, "cpu")
        self._check_is_the_model(backend)
        return backend

    def _check_is_the_model(self, backend: Backend) -> None:
        sample = open_data(bundled_sample()).images
        batch = self.info.preprocessing([sample.image(row) for row in range(3)])
        cosine = cosines(self._eager.run(batch), backend.run(batch)[0]).min()
        if not cosine >= _SANE_COSINE:  # which NaN fails too
            raise ExportError(
                f"{self.info.model} keeps a cosine of only {cosine:.3f} in the runtime "
                f"{self.runtime}; drop {as_option('runtime')}"
            )
