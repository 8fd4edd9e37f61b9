from .diagnosis import Diagnosis, DoctorReport, doctor
from .embedding.job import embed
from .errors import ExportError
from .exporting.pipeline import export
from .extractors.acceleration import accelerate
from .extractors.base import Extractor
from .extractors.loading import load_extractor
from .head import Head
from .options import ExportOptions

__all__ = [
    "Diagnosis",
    "DoctorReport",
    "ExportError",
    "ExportOptions",
    "Extractor",
    "Head",
    "accelerate",
    "doctor",
    "embed",
    "export",
    "load_extractor",
]
