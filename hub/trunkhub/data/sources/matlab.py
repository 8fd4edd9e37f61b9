"""MATLAB files, in which several older data sets keep their labels."""

from pathlib import Path
from typing import Any, BinaryIO


def read_mat(file: Path | BinaryIO) -> dict[str, Any]:
    """Return a file's variables, or raise `OSError` or `ValueError`."""
    from scipy.io import loadmat, matlab

    try:
        if isinstance(file, Path):
            with file.open("rb") as stream:
                return read_mat(stream)
        return loadmat(file, squeeze_me=True)
    except (matlab.MatReadError, IndexError) as error:
        raise ValueError(f"a MATLAB file is damaged ({error})") from error
