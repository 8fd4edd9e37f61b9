"""The tensors in a checkpoint file, each under the dotted path that leads to it."""

import pickle
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from trunkhub.core.errors import InputError, first_line
from trunkhub.models.pickles import Inert, InertUnpickler, StorageRef

_OLD_FORMAT_MAGIC = 0x1950A86A20F9469CFC6C
_DTYPES = {
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "DoubleStorage": torch.float64,
    "ComplexFloatStorage": torch.complex64,
    "ComplexDoubleStorage": torch.complex128,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}
# The attributes in which a pickled nn.Module keeps what its state dict would name.
_MODULE_TABLES = ("_modules", "_parameters", "_buffers")
_DAMAGED_FILE_ERRORS = (
    pickle.UnpicklingError,
    zipfile.BadZipFile,
    zlib.error,
    SafetensorError,
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    MemoryError,
    OSError,  # from seeking to a damaged offset
    RuntimeError,
    TypeError,
    ValueError,
)


@dataclass(frozen=True)
class Saved:
    """A tensor that is read only if it is wanted. Most of a training checkpoint is not."""

    shape: tuple[int, ...]
    read: Callable[[], Tensor]


@contextmanager
def open_checkpoint(path: Path) -> Iterator[dict[str, Saved]]:
    """Yield the tensors of a safetensors file or of either of `torch.save`'s formats."""
    with path.open("rb") as stream:
        start = stream.read(9)
        stream.seek(0)
        with _reading(path):
            # A pickle starts with the byte 0x80. safetensors starts with eight bytes of length, the
            # first of which may be 0x80 too, and then a JSON object.
            if start.startswith(b"PK"):
                tensors = _from_zip(stream)
            elif start.startswith(b"\x80") and start[8:] != b"{":
                tensors = _from_old_format(stream)
            elif start[8:] == b"{":
                tensors = _from_safetensors(path)
            else:
                raise ValueError("it is neither a PyTorch nor a safetensors file")
        yield {
            key: Saved(saved.shape, partial(_read, path, saved)) for key, saved in tensors.items()
        }


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGED_FILE_ERRORS as error:
        raise InputError(
            f"cannot read the checkpoint {path}: {first_line(error)}; "
            "check that it is the right file, and that it is whole"
        ) from error


def _read(path: Path, tensor: Saved) -> Tensor:
    with _reading(path):
        return tensor.read()


def _from_safetensors(path: Path) -> dict[str, Saved]:
    file = safe_open(path, "pt")
    return {
        key: Saved(tuple(file.get_slice(key).get_shape()), partial(file.get_tensor, key))
        for key in list(file.keys())
    }


def _from_zip(stream: IO[bytes]) -> dict[str, Saved]:
    archive = zipfile.ZipFile(stream)
    names = {name.partition("/")[2]: name for name in archive.namelist()}
    if "data.pkl" not in names:
        raise ValueError("it is a zip file that torch.save did not write")
    if "byteorder" in names and archive.read(names["byteorder"]) != b"little":
        raise ValueError("it was saved on a big-endian machine")
    with archive.open(names["data.pkl"]) as pickled:
        root = InertUnpickler(pickled).load()
    return _find_tensors(root, lambda storage: archive.read(names[f"data/{storage.key}"]))


def _from_old_format(stream: IO[bytes]) -> dict[str, Saved]:
    """Read five pickles in a row, after which each storage follows its length."""
    if InertUnpickler(stream).load() != _OLD_FORMAT_MAGIC:
        raise ValueError("it is a pickle that torch.save did not write")
    _version = InertUnpickler(stream).load()
    _machine = InertUnpickler(stream).load()
    reader = InertUnpickler(stream)
    root = reader.load()
    keys = InertUnpickler(stream).load()

    # The storages follow in the order of `keys`, each after its length in eight bytes.
    position = stream.tell()
    spans = {}
    for key in keys:
        storage = reader.storages[key]
        size = storage.length * _DTYPES.get(storage.kind, torch.uint8).itemsize
        spans[key] = (position + 8, size)
        position += 8 + size
    if position > stream.seek(0, 2):
        raise EOFError("it ends early")

    def content(storage: StorageRef) -> bytes:
        start, size = spans[storage.key]
        stream.seek(start)
        return stream.read(size)

    return _find_tensors(root, content)


def _find_tensors(root: Any, content: Callable[[StorageRef], bytes]) -> dict[str, Saved]:
    tensors: dict[str, Saved] = {}
    seen: set[int] = set()

    def visit(node: Any, path: tuple[str, ...]) -> None:
        layout = _layout(node)
        if layout:
            storage, offset, shape, strides = layout
            build = partial(_tensor, content, storage, offset, shape, strides)
            tensors[".".join(path)] = Saved(tuple(shape), build)
        elif id(node) not in seen:  # pickles can hold cycles
            seen.add(id(node))
            for key, child in _children(node):
                is_named = isinstance(key, str | int) and key not in _MODULE_TABLES
                visit(child, (*path, str(key)) if is_named else path)

    visit(root, ())
    return tensors


def _layout(node: Any) -> tuple[Any, ...] | None:
    """Return a pickled tensor's storage, offset, shape and strides."""
    if not isinstance(node, Inert):
        return None
    if node.name.startswith("torch._utils._rebuild_parameter"):
        return _layout(node.args[0])
    if node.name == "torch._tensor._rebuild_from_type_v2":  # a subclass, or one with attributes
        return _layout(node.args[0](*node.args[2]))
    if node.name in ("torch._utils._rebuild_tensor", "torch._utils._rebuild_tensor_v2"):
        return node.args[:4] if node.args[0].kind in _DTYPES else None
    return None


def _children(node: Any) -> list[tuple[Any, Any]]:
    if isinstance(node, dict):
        return list(node.items())
    if isinstance(node, list | tuple):
        return list(enumerate(node))
    if not isinstance(node, Inert):
        return []
    if node.name == "collections.OrderedDict" and node.args:  # as Python 2 wrote them
        return [(key, value) for key, value in node.args[0]]
    return [*node.items.items(), (None, node.state)]


def _tensor(
    content: Callable[[StorageRef], bytes],
    storage: StorageRef,
    offset: int,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
) -> Tensor:
    values = torch.frombuffer(bytearray(content(storage)), dtype=_DTYPES[storage.kind])
    return values.as_strided(shape, strides, offset).clone()  # torch checks the bounds
