from .diagnosis import Diagnosis, doctor
from .embedding.job import embed
from .errors import ExportError
from .exporting.pipeline import export
from .extractors.base import Extractor
from .extractors.loading import load_extractor
from .metadata import Head

__all__ = [
    "Diagnosis",
    "ExportError",
    "Extractor",
    "Head",
    "doctor",
    "embed",
    "export",
    "load_extractor",
]
