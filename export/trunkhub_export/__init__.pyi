from .embedding.job import embed
from .exporting.pipeline import ExportError, export
from .extractors.base import Extractor
from .extractors.loading import load_extractor
from .metadata import Head

__all__ = ["ExportError", "Extractor", "Head", "embed", "export", "load_extractor"]
