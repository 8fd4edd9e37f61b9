from .augment.options import Augment
from .augment.views import ViewBatch, Views
from .dataset import Dataset, ImageSet
from .images import UnreadableImageError, load_image
from .preprocessing import Preprocessing
from .resolver import open_data
from .splits import hold_out

__all__ = [
    "Augment",
    "Dataset",
    "ImageSet",
    "Preprocessing",
    "UnreadableImageError",
    "ViewBatch",
    "Views",
    "hold_out",
    "load_image",
    "open_data",
]
