"""timm's lists of ImageNet's classes, read without importing timm, which would import torch."""

import importlib.util
from pathlib import Path


def timm_info_file(name: str) -> list[str]:
    """Return the lines of a file in `timm/data/_info`."""
    spec = importlib.util.find_spec("timm")
    assert spec is not None
    return (Path(str(spec.origin)).parent / "data/_info" / name).read_text("utf-8").splitlines()
