"""The losses of SupDCL and CDL for any training loop: two modules, and the functions behind them.

`SupDCLLoss` and `CDLLoss` are whole methods, which gather across ranks by themselves.

Each function returns the paper's unweighted term as a scalar, computed in float32 (float64 for
float64 input) whatever autocast says. None communicates: across ranks, gather its inputs first.
"""

from trunkhub_train.losses.cdl import CDLLoss, cdl_loss
from trunkhub_train.losses.correlation import (
    class_correlation_loss,
    decorrelation_loss,
    invariance_and_decorrelation,
    invariance_loss,
)
from trunkhub_train.losses.orthogonality import orthogonality_loss
from trunkhub_train.losses.supdcl import SupDCLLoss

__all__ = [
    "CDLLoss",
    "SupDCLLoss",
    "cdl_loss",
    "class_correlation_loss",
    "decorrelation_loss",
    "invariance_and_decorrelation",
    "invariance_loss",
    "orthogonality_loss",
]
