from .options import (
    EvalOptions,
    FewShotOptions,
    KnnOptions,
    LinearOptions,
    OpenSetOptions,
    ReportOptions,
    RetrievalOptions,
    TransferOptions,
)
from .protocols.classify import classify
from .protocols.fewshot import fewshot
from .protocols.geometry import geometry
from .protocols.linear import linear
from .protocols.neighbours import knn, retrieval
from .protocols.openset import openset
from .protocols.transfer import transfer
from .regression import Comparison, compare
from .reporting.page import report

__all__ = [
    "Comparison",
    "EvalOptions",
    "FewShotOptions",
    "KnnOptions",
    "LinearOptions",
    "OpenSetOptions",
    "ReportOptions",
    "RetrievalOptions",
    "TransferOptions",
    "classify",
    "compare",
    "fewshot",
    "geometry",
    "knn",
    "linear",
    "openset",
    "report",
    "retrieval",
    "transfer",
]
