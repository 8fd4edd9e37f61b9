"""What the three exporters share: dynamic axes, and keeping their chatter from the user."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from trunkhub_export.metadata import GraphOptions

TRACED_BATCH = 2  # torch.export takes a batch of 1 for a constant
PIXEL_AXES = {0: "batch", 1: "height", 2: "width"}


def image_axes(options: GraphOptions) -> dict[int, str]:
    return {0: "batch", 2: "height", 3: "width"} if options.dynamic_size else {0: "batch"}


def example_pixels() -> Tensor:
    """Return raw pixels to trace with, whose sides are unlikely to equal any other size."""
    return torch.zeros(TRACED_BATCH, 211, 307, 3, dtype=torch.uint8)


@contextmanager
def quietly() -> Iterator[None]:
    """Silence the exporters' advice and deprecation notes. The parity check is the judge."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
