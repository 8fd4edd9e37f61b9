from .cards.listing import list_catalog, model_info
from .cards.writing import write_card
from .core.cache import cache_usage, clear_cache
from .core.errors import InputError, TrunkhubError
from .core.version import __version__
from .data.dataset import Dataset, ImageSet
from .data.images import UnreadableImageError, load_image
from .data.preprocessing import Preprocessing
from .data.resolver import open_data
from .formats.results import Result, read_result
from .importing.checkpoint import import_checkpoint
from .importing.options import ImportOptions
from .models.factory import create_model
from .models.registry import list_models, register_catalog
from .models.transform import create_transform
from .publishing.options import PushOptions
from .publishing.push import PushResult, push

__all__ = [
    "Dataset",
    "ImageSet",
    "ImportOptions",
    "InputError",
    "Preprocessing",
    "PushOptions",
    "PushResult",
    "Result",
    "TrunkhubError",
    "UnreadableImageError",
    "__version__",
    "cache_usage",
    "clear_cache",
    "create_model",
    "create_transform",
    "import_checkpoint",
    "list_catalog",
    "list_models",
    "load_image",
    "model_info",
    "open_data",
    "push",
    "read_result",
    "register_catalog",
    "write_card",
]
