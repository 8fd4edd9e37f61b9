"""Small copies of the layouts in which data sets are published, opened by name and by path."""

import gzip
import io
import pickle
import struct

import numpy as np
import pytest
from scipy.io import savemat
from torchvision import datasets

from tests.data.making import contents_of, image_for, parquet, tar, write
from trunkhub import InputError, open_data
from trunkhub.data.sources.known import KNOWN


def mat(**variables):
    stream = io.BytesIO()
    savemat(stream, variables)
    return stream.getvalue()


def records(fields, rows):
    return np.array(rows, [(field, object) for field in fields])


def images(*paths):
    return {path: image_for(path) for path in paths}


def within(folder, files):
    return {f"{folder}/{path}": contents for path, contents in files.items()}


BIRDS = ["001.Albatross", "002.Auklet", "003.Bunting", "004.Catbird"]
CUB = {
    **images(*(f"images/{BIRDS[n % 4]}/{n}.jpg" for n in range(12))),
    "images.txt": "".join(f"{n + 1} {BIRDS[n % 4]}/{n}.jpg\n" for n in range(12)),
    "train_test_split.txt": "".join(f"{n + 1} {int(n < 8)}\n" for n in range(12)),
}
DTD = {
    **images("images/banded/1.jpg", "images/veined/2.jpg", "images/banded/3.jpg"),
    "labels/train1.txt": "banded/1.jpg\n",
    "labels/val1.txt": "veined/2.jpg\n",
    "labels/test1.txt": "banded/3.jpg\n",
    "labels/train2.txt": "banded/3.jpg\n",
}
CARS = ("class", "fname")
LAYOUTS = {
    "cub": (
        within("CUB_200_2011", CUB),
        {
            "train": {f"{n}.jpg": BIRDS[n % 4] for n in range(8)},
            "test": {f"{n}.jpg": BIRDS[n % 4] for n in range(8, 12)},
        },
    ),
    "tinyimagenet": (
        {
            **images("train/n01/images/n01_0.JPEG", "val/images/val_0.JPEG", "test/images/t.JPEG"),
            "train/n01/n01_boxes.txt": "n01_0.JPEG\t0\t0\t9\t9\n",
            "val/val_annotations.txt": "val_0.JPEG\tn01\t0\t32\t44\t62\n",
        },
        {"train": {"n01_0.JPEG": "n01"}, "test": {"val_0.JPEG": "n01"}},
    ),
    "imagenette": (
        {
            **images("imagenette2/train/n01/1.JPEG", "imagenette2/val/n02/2.JPEG"),
            "imagenette2/noisy_imagenette.csv": "path,noisy_labels_0\ntrain/n01/1.JPEG,n02\n",
        },
        {"train": {"1.JPEG": "n01"}, "test": {"2.JPEG": "n02"}},
    ),
    "food101": (
        {
            **images("images/apple_pie/1.jpg", "images/waffles/2.jpg"),
            "meta/classes.txt": "apple_pie\nwaffles\n",
            "meta/train.txt": "apple_pie/1\n",
            "meta/test.txt": "waffles/2\n",
        },
        {"train": {"1.jpg": "apple_pie"}, "test": {"2.jpg": "waffles"}},
    ),
    "pets": (
        {
            **images(
                "images/Maine_Coon_1.jpg", "images/pug_2.jpg", "annotations/trimaps/pug_2.png"
            ),
            "annotations/list.txt": "#Image CLASS-ID SPECIES BREED ID\n",
            "annotations/trainval.txt": "Maine_Coon_1 21 1 7\n",
            "annotations/test.txt": "pug_2 26 2 17\n",
        },
        {"train": {"Maine_Coon_1.jpg": "Maine_Coon"}, "test": {"pug_2.jpg": "pug"}},
    ),
    "flowers102": (
        {
            **images(*(f"jpg/image_0000{n}.jpg" for n in range(1, 7))),
            "imagelabels.mat": mat(labels=np.uint8([[77, 77, 1, 1, 102, 102]])),
            "setid.mat": mat(trnid=[[1, 3]], valid=[[2, 5]], tstid=[[4, 6]]),
        },
        {
            "train": {"image_00001.jpg": "77", "image_00003.jpg": "1"},
            "val": {"image_00002.jpg": "77", "image_00005.jpg": "102"},
            "test": {"image_00004.jpg": "1", "image_00006.jpg": "102"},
        },
    ),
    "cars": (
        {
            **images(*(f"cars_{split}/{n}.jpg" for split in ("train", "test") for n in (1, 2))),
            "devkit/cars_meta.mat": mat(class_names=np.array(["Van 2000", "Coupe 2012"], object)),
            "devkit/cars_train_annos.mat": mat(
                annotations=records(CARS, [(1, "1.jpg"), (2, "2.jpg")])
            ),
            "cars_test_annos_withlabels.mat": mat(
                annotations=records(CARS, [(2, "1.jpg"), (2, "2.jpg")])
            ),
        },
        {
            "train": {"1.jpg": "Van 2000", "2.jpg": "Coupe 2012"},
            "test": {"1.jpg": "Coupe 2012", "2.jpg": "Coupe 2012"},
        },
    ),
    "aircraft": (
        within(
            "fgvc-aircraft-2013b/data",
            {
                **images("images/01.jpg", "images/02.jpg", "images/03.jpg"),
                "variants.txt": "F/A-18\nCessna 172\n",
                "images_variant_train.txt": "01 Cessna 172\n",
                "images_variant_val.txt": "02 F/A-18\n",
                "images_variant_test.txt": "03 F/A-18\n",
            },
        ),
        {
            "train": {"01.jpg": "Cessna 172"},
            "val": {"02.jpg": "F/A-18"},
            "test": {"03.jpg": "F/A-18"},
        },
    ),
    "dtd": (
        within("dtd/dtd", DTD),
        {"train": {"1.jpg": "banded"}, "val": {"2.jpg": "veined"}, "test": {"3.jpg": "banded"}},
    ),
    "sun397": (
        {
            **images("SUN397/a/abbey/1.jpg", "SUN397/b/bar/indoor/2.jpg", "SUN397/a/abbey/3.jpg"),
            "Training_01.txt": "/a/abbey/1.jpg\r\n",
            "Testing_01.txt": "/b/bar/indoor/2.jpg\r\n",
        },
        {"train": {"1.jpg": "abbey"}, "test": {"2.jpg": "bar/indoor"}},
    ),
}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("TRUNKHUB_DATA", str(tmp_path))
    monkeypatch.setenv("TRUNKHUB_OFFLINE", "1")
    return tmp_path


@pytest.mark.parametrize("name", LAYOUTS)
def test_layouts_give_their_standard_splits(name, home):
    files, expected = LAYOUTS[name]
    by_path = open_data(write(home / name, files))
    assert contents_of(by_path) == contents_of(open_data(name.upper())) == expected


@pytest.mark.parametrize("name", KNOWN)
def test_a_missing_set_says_what_to_put_where(name, home):
    with pytest.raises(InputError) as caught:
        open_data(name)
    assert f"put {KNOWN[name].needs} in {home / name}," in str(caught.value)


def test_an_incomplete_layout_names_what_it_lacks(home):
    with pytest.raises(InputError, match=r"imagelabels\.mat"):
        open_data(write(home / "flowers", {"setid.mat": b""}))
    with pytest.raises(InputError, match=r"put Training_01\.txt"):
        open_data(write(home / "sun", {"ClassName.txt": ""}))


def test_caltech_trains_on_thirty_a_class_without_the_background(home):
    sizes = {"Faces": 33, "ant": 31, "BACKGROUND_Google": 2}
    paths = [f"{name}/{n}.jpg" for name, size in sizes.items() for n in range(size)]
    write(home / "caltech101/101_ObjectCategories", paths)
    write(home, {"caltech101/Annotations/ant/annotation_0001.mat": ""})
    dataset = open_data("caltech-101")
    assert dataset.classes == ("ant", "Faces")
    assert np.bincount(dataset.split("train").labels).tolist() == [30, 30]
    assert np.bincount(dataset.split("test").labels).tolist() == [1, 3]
    assert len(dataset.notes) == 1


def test_cubs_few_shot_classes(home):
    write(home / "CUB_200_2011", CUB)
    sets = {"base": (BIRDS[0], BIRDS[2]), "val": (BIRDS[1],), "novel": (BIRDS[3],)}
    assert open_data("cub").class_sets == open_data("cub-fewshot").class_sets == sets
    base = open_data("cub-fewshot::classes=base")
    assert base.classes == sets["base"]
    assert len(base.split("train")) == 4
    assert len(base.split("test")) == 2
    assert len(open_data("cub-fewshot::classes=novel").split("test")) == 3


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_mini_imagenets_few_shot_classes(form, home):
    wnids = {"train": "n01532829", "val": "n01855672", "test": "n01930112"}
    root = home / "miniimagenet"
    for split, wnid in wnids.items():
        if form == "csv":
            write(root, {f"{split}.csv": f"filename,label\n{wnid}01.jpg,{wnid}\n"})
            write(root, [f"images/{wnid}01.jpg"])
        else:  # every class in every split
            file = parquet([f"{split}{n}.jpg" for n in range(3)], label=list(wnids.values()))
            write(root, {f"data/{split}-00000.parquet": file})
    dataset = open_data("mini-imagenet")
    assert dataset.class_sets == {
        "base": ("n01532829",),
        "val": ("n01855672",),
        "novel": ("n01930112",),
    }
    assert {split: set(found.values()) for split, found in contents_of(dataset).items()} == {
        split: {wnid} for split, wnid in wnids.items()
    }


def python2_pickle(value):
    """Pickle as CIFAR's files were: protocol 2, with Python 2's byte strings."""

    class Pickler(pickle._Pickler):
        def save_string(self, text):
            raw = text.encode() if isinstance(text, str) else text
            self.write(pickle.BINSTRING + struct.pack("<i", len(raw)) + raw)

        dispatch = {**pickle._Pickler.dispatch, bytes: save_string, str: save_string}  # noqa: RUF012

    stream = io.BytesIO()
    Pickler(stream, 2).dump(value)
    return stream.getvalue().replace(b"numpy._core", b"numpy.core")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["CIFAR10", "CIFAR100", "SVHN"])
def test_arrays_equal_torchvisions(name, home, monkeypatch):
    theirs, rng = getattr(datasets, name), np.random.default_rng(0)
    if name == "SVHN":
        root, parts = home / "svhn", [{"split": "train"}, {"split": "test"}]
        for split in ("train", "test"):
            pixels = rng.integers(0, 256, (32, 32, 3, 10), np.uint8)
            write(root, {f"{split}_32x32.mat": mat(X=pixels, y=np.arange(1, 11)[:, None])})
    else:
        root, parts = home, [{"train": True}, {"train": False}]
        labels = "labels" if name == "CIFAR10" else "fine_labels"
        for file, _ in theirs.train_list + theirs.test_list:
            batch = {"data": rng.integers(0, 256, (2, 3072), np.uint8), labels: [1, 0]}
            write(home / theirs.base_folder, {file: python2_pickle(batch)})
        meta = {theirs.meta["filename"]: python2_pickle({theirs.meta["key"]: ["truck", "bird"]})}
        write(home / theirs.base_folder, meta)
    monkeypatch.setattr(f"{theirs.__module__}.check_integrity", lambda *_: True)
    for split, options in zip(("train", "test"), parts, strict=True):
        ours, expected = open_data(name).split(split), theirs(str(root), **options)
        assert len(ours) == len(expected)
        for index, (image, label) in enumerate(expected):
            assert np.array_equal(ours.image(index), image)
            assert ours.labels[index] == label


def write_fashion_mnist(folder):
    rng = np.random.default_rng(0)
    for prefix in ("train", "t10k"):
        arrays = {
            "images-idx3": rng.integers(0, 256, (10, 28, 28), np.uint8),
            "labels-idx1": rng.permutation(10).astype(np.uint8),
        }
        for kind, array in arrays.items():
            header = struct.pack(f">2x2B{array.ndim}I", 8, array.ndim, *array.shape)
            raw, name = header + array.tobytes(), f"{prefix}-{kind}-ubyte"
            write(folder, {name: raw, f"{name}.gz": gzip.compress(raw)})


def test_fashion_mnist_equals_torchvisions(home):
    write_fashion_mnist(home / "FashionMNIST" / "raw")
    for split in ("train", "test"):
        ours = open_data("fashion-mnist").split(split)
        expected = datasets.FashionMNIST(str(home), train=split == "train")
        assert list(ours.classes) == expected.classes == list(open_data("sample").classes)
        assert ours.labels.tolist() == expected.targets.tolist()
        for index, (image, _) in enumerate(expected):
            assert np.array_equal(ours.image(index), image.convert("RGB"))


def test_a_cut_idx_file_is_named(home):
    write_fashion_mnist(home / "fashion-mnist")
    file = home / "fashion-mnist" / "t10k-images-idx3-ubyte.gz"
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(InputError, match=f"{file.name} is damaged"):
        open_data("fashion-mnist")


def test_a_pickles_code_is_not_run(home):
    marker = home / "made"
    write(home / "cifar100", {"meta": "", "train": f"cos\nmkdir\n(V{marker}\ntR."})
    with pytest.raises(InputError, match=r"asks to run os\.mkdir"):
        open_data("cifar100")
    assert not marker.exists()


TRAIN = {"n01440764": "n01440764_1.JPEG", "n02119789": "n02119789_2.JPEG"}
VAL = {"ILSVRC2012_val_00000001.JPEG": "n01440764", "ILSVRC2012_val_00000002.JPEG": "n02119789"}
SYNSETS = records(("ILSVRC2012_ID", "WNID"), [(1, "n02119789"), (449, "n01440764")])
DEVKIT = {
    "ILSVRC2012_devkit_t12/data/meta.mat": mat(synsets=SYNSETS),
    "ILSVRC2012_devkit_t12/data/ILSVRC2012_validation_ground_truth.txt": b"449\n1\n",
}
FOLDERS = {
    **images(*(f"train/{wnid}/{name}" for wnid, name in TRAIN.items())),
    **within("val", images(*VAL)),
}
IMAGENETS = {
    "unpacked": {**FOLDERS, **DEVKIT},
    "kaggle": {
        **within(
            "ILSVRC/Data/CLS-LOC", {**FOLDERS, **images("test/ILSVRC2012_test_00000001.JPEG")}
        ),
        "LOC_val_solution.csv": "ImageId,PredictionString\n"
        + "".join(f"{name[:-5]},{wnid} 85 1 499 272 \n" for name, wnid in reversed(VAL.items())),
    },
    "archives": {
        "ILSVRC2012_img_train.tar": tar({f"{w}.tar": tar(images(n)) for w, n in TRAIN.items()}),
        "ILSVRC2012_img_val.tar": tar(images(*VAL)),
        "ILSVRC2012_devkit_t12.tar.gz": tar(DEVKIT, mode="w:gz"),
    },
}


@pytest.mark.parametrize("form", IMAGENETS)
def test_imagenet_as_downloaded(form, home):
    write(home / "imagenet", IMAGENETS[form])
    train = {name: wnid for wnid, name in TRAIN.items()}
    assert contents_of(open_data("imagenet")) == {"train": train, "test": VAL}


@pytest.mark.parametrize("form", ["archives", "pattern", "unpacked"])
def test_imagenets_other_downloads_are_left_out(form, home, caplog):
    dogs, hidden = images("n02119789_3.JPEG"), images("test/ILSVRC2012_test_00000001.JPEG")
    names = ["ILSVRC2012_img_train_t3", "ILSVRC2012_img_test_v10102019"]
    if form == "unpacked":
        others = within(f"{names[0]}/n02119789", dogs) | within(names[1], hidden)
    else:
        others = {f"{names[0]}.tar": tar({"n02119789.tar": tar(dogs)})}
        others[f"{names[1]}.tar"] = tar(hidden)
    write(home, IMAGENETS.get(form, IMAGENETS["archives"]) | others)
    train = {name: wnid for wnid, name in TRAIN.items()}
    found = open_data(home / "*.tar" if form == "pattern" else home)
    assert contents_of(found) == {"train": train, "test": VAL}
    assert all(name in caplog.text for name in names)
    alone = open_data(home / next(iter(others)).partition("/")[0])
    assert len(alone.images) == 1


def test_imagenets_validation_folder_alone_and_without_its_labels(home, caplog):
    assert open_data(write(home, FOLDERS) / "val").classes == ()
    assert "put ILSVRC2012_devkit_t12.tar.gz or LOC_val_solution.csv" in caplog.text
    assert contents_of(open_data(write(home, DEVKIT) / "val")) == {"test": VAL}
