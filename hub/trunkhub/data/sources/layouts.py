"""Data sets in their publishers' own layouts, each recognised by files that only it has."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from trunkhub.core.errors import InputError, first_line
from trunkhub.data.listing import Listing, as_paths
from trunkhub.data.names import Names
from trunkhub.data.sources.arrays import list_cifar10, list_cifar100, list_idx, list_svhn
from trunkhub.data.sources.matlab import read_mat
from trunkhub.data.sources.readers import FileReader
from trunkhub.data.sources.standard_splits import caltech_split, cub_class_sets
from trunkhub.data.sources.text import read_text
from trunkhub.data.sources.tree import scan, subfolders

Row = tuple[str, str | None, str | None]
"""An image's path, class and split."""


def list_published(root: Path) -> Listing | None:
    """List a published layout in `root`, or in the lone folders that an archive wraps it in."""
    for _ in range(4):
        for title, markers, read in _LAYOUTS:
            if all((root / marker).is_file() for marker in markers):
                return _read_layout(title, root, read)
        for folder in (root, root / _CALTECH):
            if folder.name == _CALTECH and folder.is_dir():
                return _read_layout("Caltech-101", folder, _caltech)
        inner = subfolders(root)
        if len(inner) != 1:
            break
        root = inner[0]
    return None


def _read_layout(title: str, root: Path, read: Callable[[Path], Listing]) -> Listing:
    try:
        return read(root)
    except InputError:
        raise
    except (OSError, ValueError, LookupError) as error:
        cause = f"{getattr(error, 'filename', None) or type(error).__name__}: {first_line(error)}"
        raise InputError(f"{root} looks like {title}, but is incomplete ({cause})") from error


def _listing(root: Path, rows: Iterable[Row], order: Iterable[str] = ()) -> Listing:
    names, labels, splits = zip(*rows, strict=True)
    paths = as_paths(names)
    columns = {"label": Names.of(labels), "split": Names.of(splits)}
    return Listing(FileReader(str(root), paths), paths, columns, class_order=tuple(order))


def _lines(file: Path) -> list[str]:
    return [line.strip() for line in read_text(file).split("\n") if line.strip()]


def _pairs(file: Path) -> Iterator[tuple[str, str]]:
    """Yield each line's first word and its rest."""
    for line in _lines(file):
        key, value = line.split(maxsplit=1)
        yield key, value


def _cub(root: Path) -> Listing:
    trains = dict(_pairs(root / "train_test_split.txt"))
    rows = [
        (f"images/{path}", path.partition("/")[0], "train" if trains[key] == "1" else "test")
        for key, path in _pairs(root / "images.txt")
    ]
    return cub_class_sets(_listing(root, rows))


def _tiny_imagenet(root: Path) -> Listing:
    truth = {name: rest.split()[0] for name, rest in _pairs(root / "val/val_annotations.txt")}
    rows: list[Row] = []
    for path in scan(root).images:
        split, *below = path.split("/")
        if split in ("train", "val", "test"):
            rows.append((path, below[0] if split == "train" else truth.get(below[-1]), split))
    return _listing(root, rows)


def _food(root: Path) -> Listing:
    rows = [
        (f"images/{line}.jpg", line.partition("/")[0], split)
        for split in ("train", "test")
        for line in _lines(root / f"meta/{split}.txt")
    ]
    return _listing(root, rows)


def _pets(root: Path) -> Listing:
    rows = [
        (f"images/{name}.jpg", name.rpartition("_")[0], split)
        for split, file in (("train", "trainval"), ("test", "test"))
        for name, _ in _pairs(root / f"annotations/{file}.txt")
    ]
    return _listing(root, rows)


def _flowers(root: Path) -> Listing:
    labels = read_mat(root / "imagelabels.mat")["labels"]
    numbers = read_mat(root / "setid.mat")
    rows = [
        (f"jpg/image_{number:05d}.jpg", str(labels[number - 1]), split)
        for split, key in (("train", "trnid"), ("val", "valid"), ("test", "tstid"))
        for number in numbers[key].tolist()
    ]
    return _listing(root, rows)


def _cars(root: Path) -> Listing:
    classes = read_mat(root / "devkit/cars_meta.mat")["class_names"].tolist()
    files = {"train": "devkit/cars_train_annos.mat", "test": "cars_test_annos_withlabels.mat"}
    rows = [
        (f"cars_{split}/{car['fname']}", classes[int(car["class"]) - 1], split)
        for split, file in files.items()
        for car in read_mat(root / file)["annotations"]
    ]
    return _listing(root, rows, classes)


def _aircraft(root: Path) -> Listing:
    rows = [
        (f"images/{name}.jpg", variant, split)
        for split in ("train", "val", "test")
        for name, variant in _pairs(root / f"images_variant_{split}.txt")
    ]
    return _listing(root, rows, _lines(root / "variants.txt"))


def _dtd(root: Path) -> Listing:
    rows = [
        (f"images/{line}", line.partition("/")[0], split)
        for split in ("train", "val", "test")
        for line in _lines(root / f"labels/{split}1.txt")
    ]
    return _listing(root, rows)


def _sun(root: Path) -> Listing:
    if not (root / "Training_01.txt").is_file():
        raise InputError(
            f"SUN397's standard split is missing: put Training_01.txt and Testing_01.txt in {root}"
        )
    images = root / "SUN397" if (root / "SUN397").is_dir() else root
    rows = [
        (line[1:], line[len("/a/") :].rpartition("/")[0], split)
        for split, file in (("train", "Training_01.txt"), ("test", "Testing_01.txt"))
        for line in _lines(root / file)
    ]
    return _listing(images, rows)


def _caltech(root: Path) -> Listing:
    paths = [path for path in scan(root).images if "/" in path]
    rows = [(path, path.partition("/")[0], None) for path in paths if "BACKGROUND" not in path]
    return caltech_split(replace(_listing(root, rows), name="caltech101"))


_CALTECH = "101_ObjectCategories"
_LAYOUTS: tuple[tuple[str, tuple[str, ...], Callable[[Path], Listing]], ...] = (
    ("CIFAR-10", ("batches.meta",), list_cifar10),
    ("CIFAR-100", ("meta", "train"), list_cifar100),
    ("SVHN", ("train_32x32.mat",), list_svhn),
    ("MNIST", ("train-images-idx3-ubyte.gz",), list_idx),
    ("CUB", ("images.txt", "train_test_split.txt"), _cub),
    ("Tiny ImageNet", ("val/val_annotations.txt",), _tiny_imagenet),
    ("Food-101", ("meta/train.txt", "meta/classes.txt"), _food),
    ("Oxford Pets", ("annotations/trainval.txt", "annotations/list.txt"), _pets),
    ("Oxford Flowers", ("setid.mat",), _flowers),
    ("Stanford Cars", ("devkit/cars_meta.mat",), _cars),
    ("FGVC Aircraft", ("images_variant_train.txt",), _aircraft),
    ("DTD", ("labels/train1.txt",), _dtd),
    ("SUN397", ("Training_01.txt",), _sun),
    ("SUN397", ("ClassName.txt",), _sun),
)
