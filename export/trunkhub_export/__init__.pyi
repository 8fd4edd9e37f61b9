from .acceleration import accelerate
from .diagnosis import DoctorReport, doctor
from .embedding.job import embed
from .errors import ExportError
from .head import Head
from .options import EmbedOptions, ExportOptions
from .running.extractor import Extractor
from .running.loading import load_extractor
from .writing.pipeline import export

__all__ = [
    "DoctorReport",
    "EmbedOptions",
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
