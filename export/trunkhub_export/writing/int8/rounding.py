"""Rounding a layer's weights so that its outputs, not its weights, change least.

Neighbouring pixels and channels are correlated, so the error of rounding one weight can be made
up by the weights not yet rounded (LDLQ: Chee et al., 2023, "QuIP"; equivalent to GPTQ). What is
left of the mean error goes into the bias.
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from trunkhub_export.arrays import Floats
from trunkhub_export.writing.int8.layers import Layer

# x86 processors without VNNI add pairs of uint8 x int8 products in 16 bits, which saturates with
# weights beyond 64. Staying within that gives the same answers on every processor.
LARGEST_WEIGHT = 64
_LARGEST_BIAS = 2**30
_WIDEST_BLOCK = 384  # inputs are taken as correlated only within blocks, which bounds the cost
_PATCHES_PER_IMAGE = 48
_DAMPING = 0.02


@dataclass(frozen=True)
class Rounded:
    weight: NDArray[np.int8]
    scales: Floats
    """One for each output channel."""
    bias: NDArray[np.int32] | None
    """In units of `scales` times the input's scale."""


class Moments:
    """The mean and second moment of the patches that a layer multiplies its weights with."""

    def __init__(self, layer: Layer) -> None:
        self._layer = layer
        length = layer.weight[0].size
        self.block = max(size for size in range(1, _WIDEST_BLOCK + 1) if length % size == 0)
        blocks = layer.groups * length // self.block
        self._count = 0
        self._sum = np.zeros((blocks, self.block))
        self._products = np.zeros((blocks, self.block, self.block), np.float32)

    def add(self, values: Floats, random: np.random.Generator) -> None:
        patches = self._sample(values, random)
        blocks = patches.reshape(len(patches), -1, self.block).transpose(1, 0, 2)
        self._count += len(patches)
        self._sum += blocks.sum(axis=1)
        self._products += blocks.transpose(0, 2, 1) @ blocks

    def mean(self) -> NDArray[np.float64]:
        return self._sum / self._count

    def spread(self) -> NDArray[np.float64]:
        """Return the covariance, or the plain second moment if no bias can absorb the mean."""
        moment = self._products.astype(np.float64) / self._count
        mean = self.mean()
        power = np.einsum("bii->b", moment)[:, None, None] / self.block
        if self._layer.bias is not None:
            moment -= mean[:, :, None] * mean[:, None, :]
        return moment + (_DAMPING * power + 1e-12) * np.eye(self.block)

    def _sample(self, values: Floats, random: np.random.Generator) -> Floats:
        """Return some of the patches or tokens that the weights multiply, each as one row."""
        layer = self._layer
        if layer.node.op_type == "MatMul":
            windows = values
            places = values.shape[:-1]
        else:
            top, left, bottom, right = layer.attribute("pads", [0] * 4)
            if top or left or bottom or right:
                values = np.pad(values, [(0, 0), (0, 0), (top, bottom), (left, right)])
            down, across = layer.attribute("strides", [1, 1])
            gaps = layer.attribute("dilations", [1, 1])
            spans = [
                (taps - 1) * gap + 1 for taps, gap in zip(layer.weight.shape[2:], gaps, strict=True)
            ]
            every = sliding_window_view(values, spans, (2, 3))
            strided = every[:, :, ::down, ::across, :: gaps[0], :: gaps[1]]
            windows = np.moveaxis(strided, 1, 3)  # (N, rows, columns, C, height, width)
            places = windows.shape[:3]
        total = int(np.prod(places))
        chosen = random.choice(total, min(total, _PATCHES_PER_IMAGE * len(values)), replace=False)
        return windows[np.unravel_index(chosen, places)].reshape(len(chosen), -1)


def round_layer(layer: Layer, moments: Moments, input_scale: float) -> Rounded:
    rows = layer.weight.reshape(len(layer.weight), -1)
    scales = np.maximum(np.abs(rows).max(axis=1) / LARGEST_WEIGHT, 1e-12)
    if layer.bias is not None:  # a filter that training has emptied still has its bias to store
        scales = np.maximum(scales, np.abs(layer.bias) / input_scale / _LARGEST_BIAS)
    grouped = (rows / scales[:, None]).reshape(
        layer.groups, -1, rows.shape[1] // moments.block, moments.block
    )
    # From (groups, outputs, blocks, inputs) to (all blocks, inputs, outputs).
    blocks = grouped.transpose(0, 2, 3, 1).reshape(-1, moments.block, grouped.shape[1])
    integers = _round_with_feedback(blocks, moments.spread())
    weight = integers.reshape(layer.groups, -1, grouped.shape[1]).transpose(0, 2, 1)
    bias = None
    if layer.bias is not None:
        lost = np.einsum("bio,bi->bo", blocks - integers, moments.mean())
        lost = lost.reshape(layer.groups, -1, lost.shape[1]).sum(axis=1).ravel()
        bias = np.rint((layer.bias / scales + lost) / input_scale).astype(np.int32)
    return Rounded(weight.reshape(layer.weight.shape).astype(np.int8), scales, bias)


def _round_with_feedback(blocks: Floats, spread: NDArray[np.float64]) -> Floats:
    """Round (blocks, inputs, outputs) one input at a time, passing its error on to the rest."""
    # spread = U D U^T with U unit upper triangular, from the Cholesky factor of its mirror image.
    upper = np.linalg.cholesky(spread[:, ::-1, ::-1])[:, ::-1, ::-1]
    feedback = (upper / np.einsum("bii->bi", upper)[:, None, :]).transpose(0, 2, 1)
    feedback = np.ascontiguousarray(feedback, np.float32)
    errors = np.zeros(blocks.shape, np.float32)
    integers = np.empty(blocks.shape, np.float32)
    for i in range(blocks.shape[1]):
        owed = (feedback[:, i : i + 1, :i] @ errors[:, :i])[:, 0]
        integers[:, i] = np.rint(blocks[:, i] + owed).clip(-LARGEST_WEIGHT, LARGEST_WEIGHT)
        errors[:, i] = blocks[:, i] - integers[:, i]
    return integers
