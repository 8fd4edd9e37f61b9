"""timm's lists of ImageNet's classes, read without importing timm, which would import torch."""

import importlib.util
from pathlib import Path

from trunkhub.core.errors import InputError


def has_timm() -> bool:
    return importlib.util.find_spec("timm") is not None


def timm_info_file(name: str) -> list[str]:
    """Return the lines of a file in `timm/data/_info`."""
    spec = importlib.util.find_spec("timm")
    if spec is None:
        raise InputError(
            "the names of ImageNet's classes come from timm, which is missing; export the model "
            "again, as the file then holds them, or run 'pip install --no-deps timm'"
        )
    return (Path(str(spec.origin)).parent / "data/_info" / name).read_text("utf-8").splitlines()
