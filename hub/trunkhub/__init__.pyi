from .data.dataset import Dataset, ImageSet
from .data.images import UnreadableImageError, load_image
from .data.preprocessing import Preprocessing
from .data.resolver import open_data
from .errors import InputError, TrunkhubError
from .formats.results import Result, read_result
from .models.factory import create_model, list_models
from .version import __version__

__all__ = [
    "Dataset",
    "ImageSet",
    "InputError",
    "Preprocessing",
    "Result",
    "TrunkhubError",
    "UnreadableImageError",
    "__version__",
    "create_model",
    "list_models",
    "load_image",
    "open_data",
    "read_result",
]
