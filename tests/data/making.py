"""Small images and sources whose every file can be told apart."""

import io
import json
import tarfile
import unicodedata
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image


def encoded(image, format="PNG", **options):
    stream = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(
        stream, format, **options
    )
    return stream.getvalue()


def scene(width, height, seed=0):
    """Smooth colours with some grain, as a photo has."""
    rng = np.random.default_rng(seed)
    coarse = Image.fromarray(rng.integers(0, 256, (5, 6, 3), np.uint8))
    smooth = np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC))
    return np.clip(smooth + rng.normal(0, 6, smooth.shape), 0, 255).astype(np.uint8)


def image_for(name):
    """A PNG file that depends on the last part of a path alone."""
    seed = zlib.crc32(name.rpartition("/")[2].encode())
    return encoded(np.random.default_rng(seed).integers(0, 256, (8, 8, 3), np.uint8))


def write(root, files):
    """Write {path: text or bytes}, or an image for each of a list of paths."""
    files = files if isinstance(files, dict) else {path: image_for(path) for path in files}
    for path, contents in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return root


def tar(files, format=tarfile.PAX_FORMAT, mode="w"):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode=mode, format=format) as archive:
        for name, contents in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mtime = len(contents), 1.5 if format == tarfile.PAX_FORMAT else 1
            archive.addfile(member, io.BytesIO(contents))
    return stream.getvalue()


def parquet(paths, names=None, *, image="image", **columns):
    """A Parquet file as `datasets` writes it. `names` are those of ClassLabel columns."""
    features = {
        key: {"_type": "ClassLabel", "names": value} for key, value in (names or {}).items()
    }
    table = pa.table(
        {image: [{"bytes": image_for(path), "path": path} for path in paths], **columns},
        metadata={"huggingface": json.dumps({"info": {"features": features}})},
    )
    stream = io.BytesIO()
    pq.write_table(table, stream, row_group_size=2, compression="zstd")
    return stream.getvalue()


def contents_of(dataset):
    """Return {split: {file name: class}}, having checked that each row reads its own image."""
    found = {}
    for split, images in dataset.splits.items():
        for index, listed in enumerate(images.paths()):
            path = unicodedata.normalize("NFC", listed)
            assert images.read(index) == image_for(path), path
            label = images.classes[images.labels[index]] if images.labels[index] >= 0 else None
            found.setdefault(split, {})[path.rpartition("/")[2]] = label
    return found


def difference(one, other):
    return np.abs(np.asarray(one, np.float64) - np.asarray(other, np.float64))
