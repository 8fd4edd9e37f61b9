from .answers import ClassScore, Match, Prediction, Predictions, SearchResult, SearchResults
from .explaining import heat_map
from .gallery.building import build_gallery
from .gallery.editing import add_to_gallery, remove_from_gallery, rename_in_gallery
from .gallery.info import GalleryChange, GalleryInfo, gallery_info
from .gallery.reading import Gallery
from .options import (
    AddOptions,
    BuildOptions,
    PredictOptions,
    RemoveOptions,
    SearchOptions,
    ServeOptions,
)
from .predictor import Predictor, load_predictor
from .queries import predict, search
from .service.running import serve

__all__ = [
    "AddOptions",
    "BuildOptions",
    "ClassScore",
    "Gallery",
    "GalleryChange",
    "GalleryInfo",
    "Match",
    "PredictOptions",
    "Prediction",
    "Predictions",
    "Predictor",
    "RemoveOptions",
    "SearchOptions",
    "SearchResult",
    "SearchResults",
    "ServeOptions",
    "add_to_gallery",
    "build_gallery",
    "gallery_info",
    "heat_map",
    "load_predictor",
    "predict",
    "remove_from_gallery",
    "rename_in_gallery",
    "search",
    "serve",
]
