from .augment.options import Augment
from .augment.views import ViewBatch, Views
from .checking.check import check_data
from .checking.report import DataReport
from .dataset import Dataset, ImageSet
from .images import UnreadableImageError, load_image
from .options import PackOptions
from .packing import pack_data
from .preprocessing import Preprocessing
from .resolver import open_data
from .splits import hold_out

__all__ = [
    "Augment",
    "DataReport",
    "Dataset",
    "ImageSet",
    "PackOptions",
    "Preprocessing",
    "UnreadableImageError",
    "ViewBatch",
    "Views",
    "check_data",
    "hold_out",
    "load_image",
    "open_data",
    "pack_data",
]
