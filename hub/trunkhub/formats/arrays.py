"""Named arrays in one `.npz` file that carries a format number and holds no pickle."""

import io
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trunkhub.core.errors import InputError, first_line
from trunkhub.formats.versions import check_format


def encode_arrays(version: int, arrays: Mapping[str, Any]) -> bytes:
    file = io.BytesIO()
    np.savez_compressed(file, format=version, **arrays)
    return file.getvalue()


def read_arrays(path: Path, version: int, names: Sequence[str]) -> dict[str, NDArray[Any]]:
    try:
        with np.load(path, allow_pickle=False) as arrays:
            check_format(int(arrays["format"]), version, str(path))
            return {name: arrays[name] for name in names}
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path} is damaged ({first_line(error)}); restore it, or run 'trunkhub fit' anew "
            "in another folder"
        ) from error
