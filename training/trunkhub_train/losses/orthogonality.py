"""SupDCL's orthogonal loss on the aggregator's weights (its equation 8)."""

from collections.abc import Iterable

import torch
from torch import Tensor

from trunkhub_train.losses._tensors import full_precision, gram, widen


def orthogonality_loss(weights: Iterable[Tensor]) -> Tensor:
    """Sum ||W^T W - I||_F^2 over some matrices.

    Args:
        weights: Matrices shaped as `nn.Linear.weight`.

    Returns:
        The unweighted loss, a scalar.
    """
    matrices = list(weights)
    if not matrices or any(matrix.ndim != 2 for matrix in matrices):
        shapes = [tuple(matrix.shape) for matrix in matrices[:4]]
        raise ValueError(f"expected a list of matrices, got shapes {shapes}")
    with full_precision(matrices[0]):
        return torch.stack([_distance(widen(matrix)) for matrix in matrices]).sum()


def _distance(weight: Tensor) -> Tensor:
    rows, columns = weight.shape
    # For a wide matrix, the smaller product W W^T lacks only columns - rows zero eigenvalues.
    product = gram(weight if rows <= columns else weight.T)
    identity = torch.eye(len(product), dtype=product.dtype, device=product.device)
    return (product - identity).square().sum() + max(0, columns - rows)
