"""CIFAR, SVHN and Fashion-MNIST, which are published as arrays of pixels."""

import gzip
import pickle
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trunkhub.data.listing import Listing, as_paths
from trunkhub.data.names import Names
from trunkhub.data.sources.matlab import read_mat
from trunkhub.data.sources.readers import PixelReader

Part = tuple[str, NDArray[np.uint8], list[int]]
"""A split's name, its (N, H, W, 3) pixels and its labels."""


def list_cifar10(root: Path) -> Listing:
    files = [*(("train", f"data_batch_{number}") for number in range(1, 6)), ("test", "test_batch")]
    parts = [_cifar_part(split, root / name, "labels") for split, name in files]
    return _listing(parts, _unpickle(root / "batches.meta")["label_names"])


def list_cifar100(root: Path) -> Listing:
    parts = [_cifar_part(split, root / split, "fine_labels") for split in ("train", "test")]
    return _listing(parts, _unpickle(root / "meta")["fine_label_names"])


def list_svhn(root: Path) -> Listing:
    parts = []
    for split in ("train", "test"):
        variables = read_mat(root / f"{split}_32x32.mat")
        digits = (variables["y"] % 10).tolist()  # the digit 0 is stored as 10
        parts.append((split, variables["X"].transpose(3, 0, 1, 2), digits))
    return _listing(parts, [str(digit) for digit in range(10)])


def list_idx(root: Path) -> Listing:
    """List MNIST's four files. They name no classes, so each goes by its number."""
    parts: list[Part] = []
    for split, prefix in (("train", "train"), ("test", "t10k")):
        grey = _read_idx(root / f"{prefix}-images-idx3-ubyte.gz", axes=3)
        labels = _read_idx(root / f"{prefix}-labels-idx1-ubyte.gz", axes=1)
        if len(grey) != len(labels):
            raise ValueError(f"the {prefix} files hold {len(grey)} images but {len(labels)} labels")
        parts.append((split, np.broadcast_to(grey[..., None], (*grey.shape, 3)), labels.tolist()))
    highest = max(max(labels) for _, _, labels in parts)
    return _listing(parts, [str(number) for number in range(highest + 1)])


def _read_idx(file: Path, axes: int) -> NDArray[np.uint8]:
    try:
        contents = gzip.decompress(file.read_bytes())
        shape = np.frombuffer(contents, ">u4", axes, offset=4)
        return np.frombuffer(contents, np.uint8, offset=4 + 4 * axes).reshape(shape)
    except (gzip.BadGzipFile, EOFError, ValueError, zlib.error) as error:
        raise ValueError(f"{file.name} is damaged") from error


def _cifar_part(split: str, file: Path, key: str) -> Part:
    batch = _unpickle(file)
    return split, batch["data"].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), batch[key]


def _listing(parts: list[Part], classes: list[str]) -> Listing:
    splits = [split for split, _, labels in parts for _ in labels]
    first_row = {split: splits.index(split) for split in set(splits)}
    pixels = np.empty((len(splits), *parts[0][1].shape[1:]), np.uint8)
    return Listing(
        PixelReader(np.concatenate([part for _, part, _ in parts], out=pixels)),
        as_paths([f"{split}/{row - first_row[split]:05d}" for row, split in enumerate(splits)]),
        {
            "label": Names.of(classes[label] for _, _, labels in parts for label in labels),
            "split": Names.of(splits),
        },
        class_order=tuple(classes),
    )


class _ArraysOnly(pickle.Unpickler):
    """Builds plain values and NumPy arrays, and runs no other code that a pickle names."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {"_reconstruct": np.empty(0).__reduce__()[0], "ndarray": np.ndarray}
        if module.partition(".")[0] == "numpy" and name in allowed:
            return allowed[name]
        if (module, name) == ("numpy", "dtype"):
            return _byte_type
        raise ValueError(f"a pickle asks to run {module}.{name}")


def _byte_type(code: str, *_: object) -> np.dtype[np.uint8]:
    if code != "u1":
        raise ValueError(f"a pickle holds an array of {code}, not of bytes")
    return np.dtype(np.uint8, copy=True)


def _unpickle(file: Path) -> dict[str, Any]:
    with file.open("rb") as stream:
        try:
            return _ArraysOnly(stream, encoding="latin1").load()
        except (pickle.UnpicklingError, EOFError) as error:
            raise ValueError(f"{file.name} is damaged") from error
