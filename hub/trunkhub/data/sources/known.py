"""Data sets known by name: where each is looked for, and how it is fetched."""

import contextlib
import os
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from trunkhub.core.cache import cache_location
from trunkhub.core.console import log
from trunkhub.core.errors import InputError, TrunkhubError, first_line
from trunkhub.core.files import make_folder
from trunkhub.data.listing import Listing
from trunkhub.data.sources import standard_splits as standard
from trunkhub.data.sources.remote import fetch_hub, is_offline


@dataclass(frozen=True)
class Known:
    needs: str
    """What a user has to put in place where no download works."""
    folders: tuple[str, ...] = ()
    """What its archive or torchvision calls its folder."""
    torchvision: str | None = None
    hub: str | None = None
    finish: Callable[[Listing], Listing] | None = None


_CUB = "the unpacked CUB_200_2011.tgz"
KNOWN = {
    "cifar10": Known("the unpacked cifar-10-python.tar.gz", ("cifar-10-batches-py",), "CIFAR10"),
    "cifar100": Known("the unpacked cifar-100-python.tar.gz", ("cifar-100-python",), "CIFAR100"),
    "svhn": Known("train_32x32.mat and test_32x32.mat", (), "SVHN"),
    "fashion-mnist": Known(
        "the four idx-ubyte.gz files", ("FashionMNIST",), "FashionMNIST", finish=standard.as_clothes
    ),
    "tinyimagenet": Known(
        "the unpacked tiny-imagenet-200.zip",
        ("tiny-imagenet-200",),
        hub="zh-plus/tiny-imagenet",
        finish=standard.in_sorted_order,
    ),
    "cub": Known(_CUB, ("CUB_200_2011",), finish=standard.cub_class_sets),
    "cub-fewshot": Known(_CUB, ("cub", "CUB_200_2011"), finish=standard.cub_few_shot),
    "miniimagenet": Known(
        "images/ with train.csv, val.csv and test.csv",
        ("mini-imagenet",),
        hub="timm/mini-imagenet",
        finish=standard.mini_imagenet_few_shot,
    ),
    "pacs": Known("its DOMAIN/CLASS folders", ("PACS",), hub="flwrlabs/pacs"),
    "imagenette": Known("the unpacked imagenette2.tgz", ("imagenette2",), "Imagenette"),
    "imagenet": Known(
        "ILSVRC2012_img_train.tar, ILSVRC2012_img_val.tar and ILSVRC2012_devkit_t12.tar.gz"
    ),
    "food101": Known("the unpacked food-101.tar.gz", ("food-101",), "Food101"),
    "pets": Known(
        "the unpacked images.tar.gz and annotations.tar.gz", ("oxford-iiit-pet",), "OxfordIIITPet"
    ),
    "flowers102": Known("jpg/, imagelabels.mat and setid.mat", ("flowers-102",), "Flowers102"),
    "caltech101": Known(
        "101_ObjectCategories/", ("caltech-101",), "Caltech101", finish=standard.caltech_split
    ),
    "cars": Known(
        "cars_train/, cars_test/, devkit/ and cars_test_annos_withlabels.mat",
        ("stanford_cars",),
        hub="tanganke/stanford_cars",
    ),
    "aircraft": Known(
        "the unpacked fgvc-aircraft-2013b.tar.gz", ("fgvc-aircraft-2013b",), "FGVCAircraft"
    ),
    "dtd": Known("the unpacked dtd-r1.0.1.tar.gz", (), "DTD"),
    "sun397": Known(
        "SUN397/, Training_01.txt and Testing_01.txt", ("SUN397",), hub="tanganke/sun397"
    ),
}


def known_name(text: str) -> str | None:
    """Return the name that `text` spells, in any case and with or without hyphens."""
    plain = re.sub("[-_ ]", "", text.lower())
    return next((name for name in KNOWN if name.replace("-", "") == plain), None)


def fetch_known(name: str) -> tuple[Path, tuple[str, ...]]:
    """Return the folder of a known data set, downloading it if need be, and notes on its origin."""
    known = KNOWN[name]
    data_root = (
        Path(os.environ.get("TRUNKHUB_DATA") or cache_location("datasets")).expanduser().absolute()
    )
    for folder in (data_root / each for each in (name, *known.folders)):
        if folder.is_dir() and any(folder.iterdir()):
            return folder, ()
    try:
        if known.hub:
            return fetch_hub(f"hf:{known.hub}")[0], (f"This is the Hub's copy, {known.hub}.",)
        if not known.torchvision:
            raise TrunkhubError("it cannot be downloaded for you")
        if is_offline():
            raise TrunkhubError("downloads are turned off")
        return _download(known.torchvision, data_root / name), ()
    except TrunkhubError as error:
        raise InputError(
            f"{name} is not on this machine ({error}); put {known.needs} in {data_root / name}, "
            "or set TRUNKHUB_DATA to the folder that holds your data sets"
        ) from error


def _download(class_name: str, target: Path) -> Path:
    """Have torchvision download, verify and unpack a set. A second attempt reuses the archives."""
    from torchvision import datasets

    with FileLock(make_folder(target.parent) / f".{target.name}.lock"):
        if target.is_dir() and any(target.iterdir()):  # another rank has fetched it meanwhile
            return target
        log.info("downloading %s to %s", target.name, target)
        partial = make_folder(target.with_name(f".{target.name}.partial"))
        try:
            with contextlib.redirect_stdout(sys.stderr):
                dataset_class = getattr(datasets, class_name)
                dataset_class(str(partial), download=True)
                if class_name == "SVHN":  # It alone downloads each split separately.
                    dataset_class(str(partial), download=True, split="test")
        except Exception as error:  # network, checksum and archive errors have no common base
            raise TrunkhubError(f"its download failed: {first_line(error)}") from error
        return partial.replace(target)
