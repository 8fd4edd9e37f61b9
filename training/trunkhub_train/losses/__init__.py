"""The losses of SupDCL and CDL as plain tensor functions, for any training loop.

Each returns the paper's unweighted term as a scalar, computed in float32 (float64 for float64
input) whatever autocast says. None communicates: across ranks, gather its inputs first.
"""

from trunkhub_train.losses.cdl import cdl_loss
from trunkhub_train.losses.correlation import (
    class_correlation_loss,
    decorrelation_loss,
    invariance_and_decorrelation,
    invariance_loss,
)
from trunkhub_train.losses.orthogonality import orthogonality_loss

__all__ = [
    "cdl_loss",
    "class_correlation_loss",
    "decorrelation_loss",
    "invariance_and_decorrelation",
    "invariance_loss",
    "orthogonality_loss",
]
